import pytest

from tests.run.writes.support import KEEPING, column


@pytest.mark.parametrize("kind", KEEPING)
@pytest.mark.parametrize(
    "edit", ["UPDATE a SET amount = 0", "UPDATE a SET id = 9", "DELETE FROM a"]
)
def test_an_edit_to_kept_rows_is_undone_if_the_source_still_has_them(project, kind, edit):
    sidecar, end, flags = KEEPING[kind]
    project.configure("[run]\nskip_unchanged = true")
    project.model("a", f"SELECT * FROM raw.t{end}", sidecar)
    project.run(*flags)
    project.sql(f"{edit} WHERE id = 1")
    project.run()
    assert column(project, "a") == [10, 20, 30]
