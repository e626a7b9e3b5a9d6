"""Short ways to write a seed and load it."""

from textwrap import dedent


def write_seed(project, content, sidecar=None, file="items.csv"):
    path = project.write(f"seeds/{file}", "")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if sidecar is not None:
        path.with_suffix(".toml").write_text(dedent(sidecar), encoding="utf-8")
    return path


def seed(project, *flags):
    """`rocky seed`, which must succeed."""
    answer = project.command("seed", *flags)
    assert answer.code == 0, answer.stderr
    return answer
