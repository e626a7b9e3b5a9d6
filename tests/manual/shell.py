"""As much of a shell as the manual uses, with `rocky` in this process."""

import json
import os
import re
import shlex
from pathlib import Path

import click
from click.testing import CliRunner

from rocky_engine.cli.main import rocky

# How a line begins, and why it is not run here. A `rocky` line among them is still parsed.
NOT_RUN = {
    "rocky serve": "it does not end",
    "dagster dev": "it does not end; tests/installed starts it",
    "pip install": "it needs a registry; tests/installed does it",
    "make ": "it takes minutes, or runs these very tests",
    "python -m benchmarks": "it takes minutes",
    "eval ": "it needs a real shell; tests/cli/test_completion.py has one",
    "body=": "it is part of a webhook, which needs a server",
    "signature=": "it is part of a webhook, which needs a server",
    "curl ": "it needs a server",
}

# The warnings that the manual tells its reader to expect, at an archive and in the run after it.
_EXPECTED_WARNINGS = re.compile(
    r"warning: (the next run of an archived model builds it again"
    r"|the state store .* does not know the build stamps on analytics\.events:)"
)


class Shell:
    """Runs a line in the working directory. It must exit as expected, and not warn."""

    def __init__(self):
        self.terminal = ""  # what the last `rocky` command printed, on both streams
        self._plan_id = None

    def __call__(self, line, exit_code=0):
        if line.startswith(tuple(NOT_RUN)):
            if line.startswith("rocky "):
                parse(shlex.split(line, comments=True)[1:])
            return ""
        output = ""
        for command in re.sub(r"\s+# .*", "", line).split(" && "):
            command, *redirection = re.split(r" >>? ", command)
            for stage in command.split(" | "):
                output = self._run(shlex.split(stage), output, exit_code)
            for name in redirection:
                with Path(name).open("a", encoding="utf-8") as file:
                    file.write(output)
        return output

    def _run(self, words, piped, exit_code):
        match words:
            case ["cd", folder]:
                os.chdir(folder)
                return ""
            case ["echo", text]:
                return f"{text}\n"
            case ["jq", "-r", field]:
                return json.loads(piped)[field.removeprefix(".")]
            case ["rocky", *arguments]:
                return self._rocky(arguments, piped, exit_code)
        raise AssertionError(f"{words} can be neither run nor found in NOT_RUN")

    def _rocky(self, arguments, piped, exit_code):
        arguments = [self._plan_id if word == "ID" else word for word in arguments]
        if arguments[:2] == ["state", "import"]:  # a file stands in for the PostgreSQL store
            arguments = ["--state-path", "moved.db", *arguments]
        result = CliRunner().invoke(rocky, arguments, input=piped, catch_exceptions=False)
        self.terminal = result.output
        assert result.exit_code == exit_code, f"{arguments}: {result.output}"
        assert "warning:" not in _EXPECTED_WARNINGS.sub("", result.stderr), (
            f"{arguments}: {result.stderr}"
        )
        if saved := re.search(r'"plan_id": ?"(\w+)"', result.stdout):
            self._plan_id = saved[1]
        return result.stdout


def parse(words):
    """Fails on a command or a flag that does not exist, and runs nothing."""
    command = rocky
    while isinstance(command, click.Group):
        context = click.Context(command)
        _, (name, *words), _ = command.make_parser(context).parse_args(words)
        command = command.get_command(context, name)
        assert command, name
    command.make_parser(click.Context(command)).parse_args(words)
