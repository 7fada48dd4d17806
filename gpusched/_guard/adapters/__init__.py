"""One file for each framework or protocol that arrays come from.

No framework is imported here. If one is missing from `sys.modules`, nothing can be its array.
"""
