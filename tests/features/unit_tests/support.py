def case(expect, ordered=False, name="t", **given):
    """A [[test]] table. `raw__orders=` gives the rows of raw.orders."""
    text = f'[[test]]\nname = "{name}"\n'
    for ref, rows in given.items():
        text += f'[[test.given]]\nref = "{ref.replace("__", ".")}"\nrows = [{rows}]\n'
    return text + f"[test.expect]\nordered = {str(ordered).lower()}\nrows = [{expect}]\n"


def verdict(project, *flags):
    """The error of the project's one unit test, or None."""
    answer = project.command("test", *flags)
    [result] = answer.json["unit_tests"]["results"]
    assert answer.code == (0 if result["passed"] else 1), answer.stderr
    return result.get("error")
