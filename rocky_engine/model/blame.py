"""Finds the line of a model's file that a line of an executed statement came from."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher

from rocky_engine.errors import StatementLine
from rocky_engine.model.model import Model


def origin_of(at: StatementLine, parts: Iterable[tuple[Model, str]]) -> tuple[Model, int] | None:
    """Return the model and its line. None means that the line is the engine's own.

    `parts` are the models in the statement, each with its rendered SQL. Strategies wrap that SQL,
    repeat it and fill its placeholders, but keep its line breaks. So a part lies where most of
    its lines are found again, in their order.
    """
    lines, wanted = at.statement.split("\n"), at.line - 1
    numbers = defaultdict(list)
    for number, line in enumerate(lines):
        numbers[line].append(number)
    best: tuple[tuple[float, int], Model, list[str], int] | None = None
    for model, sql in parts:
        own = sql.split("\n")
        filled = [index for index, line in enumerate(own) if line.strip()]
        starts: Counter[int] = Counter()
        for index in filled:
            # The first and the last share their line with what is around them.
            is_edge = index in (0, len(own) - 1)
            found = [n for n, line in enumerate(lines) if own[index] in line] if is_edge else None
            starts.update(n - index for n in (numbers[own[index]] if found is None else found))
        for start, count in starts.items():
            score = count / len(filled), len(sql)
            if 0 <= wanted - start < len(own) and score[0] >= 0.5 and (not best or score > best[0]):
                best = score, model, own, wanted - start
    line_number = best and _written_line(best[2], best[3], best[1])
    return (best[1], line_number) if best and line_number else None


def _written_line(rendered: list[str], index: int, model: Model) -> int | None:
    """Return the line's number in the file. A variable's value may have added lines."""
    blocks = SequenceMatcher(None, rendered, model.sql.split("\n"), autojunk=False).get_opcodes()
    _, start, stop, first, end = next(block for block in blocks if block[1] <= index < block[2])
    if model.is_external and stop - start != end - first:
        return None  # a template made these lines, perhaps from another file
    return max(min(first + index - start + 1, end), 1)
