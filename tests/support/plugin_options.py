"""The device plugin as the module's options would shape it."""

from ansible_collections.gpunode.stack.plugins.action.device_plugin import ActionModule, _plugin


def plugin(**options):
    return _plugin({name: spec.get("default") for name, spec in ActionModule.argument_spec.items()} | options)
