"""Following a page of the manual as a reader would: its files, edits and commands, in order."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from support.projects import Folder
from support.servers import closed_port

STEP = re.compile(
    r"In `(?P<edited>[^`]+)`, change `(?P<old>[^`]+)` to `(?P<new>[^`]+)`"
    r"|(?:(?P<append>end of )?`(?P<file>[^`\n]+)`:\n\n)?^```(?P<language>\w+)\n(?P<body>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
SERVERS = {"api.py", "http.server"}


class Reader(ExitStack):
    """Leaving the `with` block stops the servers that the page started."""

    def __init__(self, root):
        super().__init__()
        self.folder, self.port = Folder(root), str(closed_port())

    def follow(self, text):
        for step in STEP.finditer(text.replace("8765", self.port)):
            if step["edited"]:
                self.edit(step["edited"], step["old"], step["new"])
            elif step["file"]:
                before = self.read(step["file"]) if step["append"] else ""
                self.folder.write(step["file"], before + step["body"])
            elif step["language"] == "sh":
                for line in step["body"].splitlines():
                    code, output = self.type(line)
                    assert code == 0, f"{line}\n{output}"
            elif step["language"] == "console":
                for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", step["body"], re.M):
                    code, output = self.type(line)
                    assert shown in output if shown else code == 0, f"{line}\n{output}"
            else:
                assert step["language"] == "python", f"no file is named for:\n{step['body']}"
                code, output = self.run("python", "-c", step["body"])
                assert code == 0, output

    def read(self, name):
        return (self.folder.root / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.folder.write(name, self.read(name).replace(old, new))

    def type(self, line):
        """The exit code and output of one line of shell."""
        words = shlex.split(line)
        env = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
        match words:
            case ["project", *arguments]:
                result = self.folder.cli(*arguments, env=env)
                return result.exit_code, result.output
            case ["cd", name]:
                self.folder = Folder(self.folder.root / name)
            case ["cp", source, target]:
                shutil.copy(self.folder.root / source, self.folder.root / target)
            case ["python", *arguments] if SERVERS & set(arguments):
                server = self.enter_context(self.start(*words))
                self.callback(server.terminate)
                assert "Serving" in server.stdout.readline()
            case _:
                return self.run(*words)
        return 0, ""

    def run(self, *words):
        with self.start(*words) as process:
            output, _ = process.communicate()
        return process.returncode, output

    def start(self, program, *arguments):
        return subprocess.Popen(
            [sys.executable if program == "python" else program, *arguments],
            cwd=self.folder.root,
            env={**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
