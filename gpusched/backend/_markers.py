"""The decorators that declare and implement a hook."""

import pluggy

hookimpl = pluggy.HookimplMarker("gpusched")
hookspec = pluggy.HookspecMarker("gpusched")
