"""Delta tables of Parquet files that are named by their BLAKE3.

Importing a module here is cheap: `deltalake` and `pyarrow` are loaded when a table is first opened.
"""
