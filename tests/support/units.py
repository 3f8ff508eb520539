"""systemd, as far as a row that starts and stops one service asks it."""

from contextlib import ExitStack

from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Walk
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import state
from ansible_collections.gpunode.stack.plugins.module_utils._host import boot_program, boot_unit, commands, systemd


class Service:
    """Our files go under `root`. `start` returns whether it came up."""

    def __init__(self, name, root, monkeypatch, start=lambda: True, stop=lambda: None):
        self.name, self.state, self.is_waiting, self.verbs = name, "inactive", False, []
        self._start, self._stop, self._run = start, stop, commands.run
        files = boot_unit.BootUnit.files
        (root / "units").mkdir()
        for owner, member, value in (
            (commands, "run", self.run),
            (systemd, "is_booted", lambda: True),
            (state, "is_live", lambda: True),
            (boot_unit, "UNITS", root / "units"),
            (boot_unit, "WANTED", root / "units/wants"),
            (boot_program, "_DIRECTORY", root / "programs"),
            (
                boot_unit.BootUnit,
                "files",
                lambda unit: {root / "units" / at.name: text for at, text in files(unit).items()},
            ),
        ):
            monkeypatch.setattr(owner, member, value)

    def run(self, argv, **options):
        if argv[0] not in ("systemctl", "journalctl"):
            return self._run(argv, **options)
        verb, is_ours, code = argv[1], argv[-1] == self.name, 0
        if verb == "show":
            shown = f"ActiveState={self.state}\nJob={int(self.is_waiting)}\n" if is_ours else "ActiveState=inactive\n"
            return commands.Result(argv, 0, f"Id={argv[-1]}\nUnitFileState=enabled\n{shown}", "")
        if verb == "start" and is_ours and self.state != "active":
            self.state = "activating" if self.is_waiting else "active" if self._start() else "failed"
            code = int(self.state == "failed" and "--no-block" not in argv)
        elif verb == "stop" and is_ours:
            self._stop()
            self.state = "inactive"
        self.verbs += [verb] if verb in ("start", "stop", "daemon-reload") else []
        return commands.Result(argv, code, "", "")


def converge(row, **options):
    """Returns the steps that it took."""
    wanted = {name: option.get("default") for name, option in row.options().items()} | options
    plan = row.plan(Walk(table.ROWS, ExitStack()), wanted)
    plan.apply()
    return [step.summary for step in plan.steps]
