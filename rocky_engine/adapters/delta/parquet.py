"""Cuts sorted rows into Parquet files. The bytes depend on the rows, not on how they arrived."""

import json
import re
from collections.abc import Iterator
from itertools import count, groupby
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import Schema

from rocky_engine.adapters.delta.extra import LakeError
from rocky_engine.adapters.delta.layout import DeltaSchema
from rocky_engine.adapters.delta.location import path_segment
from rocky_engine.adapters.delta.snapshot import DataFile, PartitionValues, file_name

# Changing either changes the name of every file.
_GROUP_ROWS = 32_768
_OPTIONS = {
    "version": "2.6",
    "compression": "zstd",
    "compression_level": 1,
    "dictionary_pagesize_limit": 65_536,  # give up early on a column of distinct values
}

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def write_files(
    batches: Iterator[pa.RecordBatch], layout: DeltaSchema, folder: Path, target_bytes: int
) -> list[DataFile]:
    """A file ends with its partition, or with the row group that takes it to `target_bytes`."""
    schema = _arrow_schema(layout)
    files: list[DataFile] = []
    draft = folder / "draft.parquet"
    for key, pieces in groupby(_by_partition(batches), key=itemgetter(0)):
        values: PartitionValues = tuple(json.loads(key))
        home = _partition_folder(layout, schema, values)
        (folder / home).mkdir(parents=True, exist_ok=True)
        groups = _row_groups((piece for _, piece in pieces), schema)
        for number, first in zip(count(), groups):
            # Delta knows a file by its path, so two runs of identical rows need different bytes.
            # And with the layout among the bytes, no file is shared between two schemas.
            marks = {"rocky.part": str(number), "rocky.layout": layout.key}
            rows = _write_file(draft, schema.with_metadata(marks), first, groups, target_bytes)
            path = home / file_name(draft)
            files.append(DataFile(path.as_posix(), draft.stat().st_size, rows, values))
            draft.replace(folder / path)
    return files


def _arrow_schema(layout: DeltaSchema) -> pa.Schema:
    """deltalake gives a field's metadata in a random order, and the file would keep it."""
    fields = pa.schema(Schema.from_json(layout.schema_json).to_arrow())
    return pa.schema(field.with_metadata(dict(sorted(field.metadata.items()))) for field in fields)


def _write_file(
    path: Path, schema: pa.Schema, first: pa.Table, more: Iterator[pa.Table], target_bytes: int
) -> int:
    rows, group = 0, first
    with pa.OSFile(str(path), "wb") as sink, pq.ParquetWriter(sink, schema, **_OPTIONS) as writer:
        while group is not None:
            writer.write_table(group)
            rows += group.num_rows
            group = next(more, None) if sink.tell() < target_bytes else None
    return rows


def _by_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        last = batch.num_columns - 1
        runs, rows, start = pc.run_end_encode(batch.column(last)), batch.remove_column(last), 0
        for key, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            yield key, rows.slice(start, end - start)
            start = end


def _row_groups(pieces: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Each in one chunk, because the writer may end a page where a chunk ends."""
    held = schema.empty_table()
    for piece in pieces:
        typed = pa.Table.from_batches([piece.rename_columns(schema.names)]).cast(schema)
        held = pa.concat_tables([held, typed])
        while held.num_rows >= _GROUP_ROWS:
            yield held.slice(0, _GROUP_ROWS).combine_chunks()
            held = held.slice(_GROUP_ROWS)
    if held.num_rows:
        yield held.combine_chunks()


def _partition_folder(layout: DeltaSchema, schema: pa.Schema, values: PartitionValues) -> Path:
    """The log and the files have the real values, so two partitions may share a folder."""
    segments = []
    for name, value in zip(layout.partition_columns, values, strict=True):
        if value == "":
            raise LakeError(
                f"the partition column {name} holds an empty string, which Delta reads as NULL",
                hint=f"select NULLIF({name}, '') instead, or give those rows a value",
            )
        is_date = pa.types.is_date(schema.field(name).type)
        if value and is_date and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            raise LakeError(
                f"the partition column {name} holds the date {value}, which Delta cannot",
                hint="give those rows NULL, or a date in the years 1 to 9999",
            )
        segments.append(f"{name}={_NULL_FOLDER if value is None else path_segment(value)}")
    return Path(*segments)
