"""From a call to an admitted op."""
