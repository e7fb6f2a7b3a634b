"""Frames as files."""

from pathlib import Path

import pandas as pd

from rig.schema.units import plain


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Parquet keeps text exactly."""

    def inert(text: str) -> str:
        return f"'{plain(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else plain(text)

    frame.map(lambda cell: inert(cell) if isinstance(cell, str) else cell, na_action="ignore").convert_dtypes().rename(
        columns=inert
    ).to_csv(path, index=False)
