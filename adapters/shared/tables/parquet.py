"""Reads a Parquet file whole."""

from pathlib import Path

import pyarrow
import pyarrow.parquet

from toughen.core import ToughenError

from ..limits import MOST_BYTES, require_values, require_within


def read_parquet(path: Path) -> pyarrow.Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            stated = file.metadata
            size = sum(stated.row_group(n).total_byte_size for n in range(stated.num_row_groups))
            require_values(stated.num_rows * stated.num_columns, str(path))
            require_within(size, 4 * MOST_BYTES, f"Unpacked, {path}", "bytes", "use a part of it")
            table = file.read()
            table.validate(full=True)
            return table
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise ToughenError(
            f"{path} isn't a whole Parquet file ({str(error).strip()}); save it again."
        ) from error
