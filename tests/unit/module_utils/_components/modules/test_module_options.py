import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules import module_options
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import parameters


def test_options_are_written_for_both_of_debians_names_and_text_is_quoted():
    options = module_options.parse({"nvidia": {"NVreg_RegistryDwords": "A=1; B=2"}, "nvidia-uvm": {"uvm_x": True}})
    assert module_options.render(options, "nvidia-current").splitlines()[1:] == [
        'options nvidia NVreg_RegistryDwords="A=1; B=2"',
        'options nvidia_current NVreg_RegistryDwords="A=1; B=2"',
        "options nvidia_uvm uvm_x=1",
        "options nvidia_current_uvm uvm_x=1",
    ]


@pytest.mark.parametrize(
    "settings",
    [{"a": "1\ninstall nvidia x"}, {"a": "$(x)"}, {"a": 'b"'}, {"a b": 1}, {"a": ""}, {"a": None}, {"a": 1.5}],
)
def test_what_would_not_stay_text_is_refused(settings):
    with pytest.raises(GpuNodeError, match="modprobe cannot pass on"):
        module_options.parse({"nvidia": settings})


@pytest.mark.parametrize("given", [{"NVreg_EnableMSI": 0}, {"nvidia": "NVreg_EnableMSI=0"}, {"ext4": {}}])
def test_options_need_one_of_nvidias_modules(given):
    with pytest.raises(GpuNodeError, match="Give nvidia_driver_module_options a mapping for each module"):
        module_options.parse(given)


@pytest.mark.parametrize(
    ("wanted", "shown", "same"),
    [
        ("0x02", "2", True),
        ("0660", "432", True),
        ("1", "Y", True),
        ("-1", "4294967295", True),
        ("10", "8", False),
        ("0x100000000", "0", False),
    ],
)
def test_values_are_compared_as_the_kernel_reads_them(wanted, shown, same):
    assert (module_options.differences({"nvidia": {"a": wanted}}, {"nvidia": {"a": shown}}) == []) == same


def test_modinfo_gives_the_types_with_or_without_a_description():
    printed = "a:int\nb: (charp)\nc:Use it (default: 1) (uint)\n"
    assert parameters.parse(printed) == {"a": "int", "b": "charp", "c": "uint"}
