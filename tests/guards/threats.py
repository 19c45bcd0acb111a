"""The threats of THREATS.md, each with its test and the mutations that remove its guard.

As a program, it prints where the index, the tests, the mutations and the source no longer agree.
"""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROW = re.compile(r"^\| `(\S+)` \| [^|\n]+ \| `(\S+)` \| (.+) \|$", re.MULTILINE)


@dataclass
class Mutation:
    threat: str
    what: str
    failure: str = ""
    edits: list = field(default_factory=list)

    def apply(self, tree):
        """Returns the changed text of each file. Any run of white space matches any other."""
        texts = {}
        for path, old, new in self.edits:
            pieces = re.split(
                r"\s+".join(map(re.escape, old.split())), texts.get(path) or (tree / path).read_text()
            )
            if len(pieces) != 2:
                raise ValueError(f"{self.threat}: {path} has {len(pieces) - 1} places with: {old}")
            texts[path] = new.join(pieces)
        return texts


@dataclass
class Threat:
    name: str
    file: str
    test: str
    mutations: list

    @property
    def function(self):
        return "test_" + self.test.replace(" ", "_")

    def has_test(self):
        path = ROOT / "tests" / self.file
        forms = {".bats": f'@test "{self.test}" {{', ".py": f"def {self.function}(", ".c": f'"{self.test}",'}
        return path.is_file() and forms[path.suffix] in path.read_text()


def read_mutations():
    found = []
    for line in (ROOT / "tests/guards/mutations").read_text().splitlines():
        kind, text = line[:1], line[2:]
        if kind == "=":
            found.append(Mutation(*text.split(": ", 1)))
        elif kind == "?":
            found[-1].failure = text
        elif kind == "@":
            path = text
        elif kind == "-":
            old = text
        elif kind == "+":
            found[-1].edits.append((path, old, text))
        elif kind not in ("", "#"):
            raise ValueError(f"tests/guards/mutations: cannot read: {line}")
    return found


def read_table():
    """Every row of the index, well formed or not, without the tables' heads."""
    lines = (ROOT / "tests/guards/THREATS.md").read_text().splitlines()
    return [line for line in lines if "|" in line and not line.startswith(("| Name |", "|---"))]


def read_threats():
    mutations = read_mutations()
    rows = ROW.findall("\n".join(read_table()))
    return [Threat(*row, [m for m in mutations if m.threat == row[0]]) for row in rows]


def faults():
    threats = read_threats()
    names = [threat.name for threat in threats]
    if len(set(names)) != len(read_table()):
        yield "a row of THREATS.md names no test, or has another's name"
    for threat in threats:
        if not threat.has_test():
            yield f"{threat.name}: tests/{threat.file} has no test: {threat.test}"
        if not threat.mutations:
            yield f"{threat.name}: there is no mutation"
    for mutation in read_mutations():
        if mutation.threat not in names:
            yield f"{mutation.threat}: THREATS.md has no such row"
        if not mutation.edits or not mutation.failure:
            yield f"{mutation.threat}: a mutation needs an edit and a failure"
        try:
            mutation.apply(ROOT)
        except (OSError, ValueError) as error:
            yield str(error)


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
