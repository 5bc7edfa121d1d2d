"""Collects a job's results as one Arrow table."""

from __future__ import annotations

import pyarrow as pa

from lpel.errors import OutputError
from lpel.io.parquet.conversion import ARROW_ERRORS, conformed, widened
from lpel.io.parquet.encoding import ArrowEncoder
from lpel.io.parquet.reading import from_stream
from lpel.io.sink import Sink
from snet import Record


class ArrowSink(Sink):
    """A label gets the widest type that its values have shown, and nulls where records lack it."""

    takes_any_name = True

    def __init__(self) -> None:
        self.encoder = self._encoder = ArrowEncoder(())
        self._batches: list[pa.RecordBatch] = []

    def write(self, records: list[Record]) -> None:
        self.take(self._encoder(records))

    def take(self, payload: bytes) -> None:
        self._batches += from_stream(payload).to_batches()

    def table(self) -> pa.Table:
        labels = dict.fromkeys(label for batch in self._batches for label in batch.schema.names)
        return pa.table({label: self._column(label) for label in labels})

    def _column(self, label: str) -> pa.ChunkedArray:
        arrays = [
            batch.column(label) if batch.schema.get_field_index(label) >= 0 else pa.nulls(len(batch))
            for batch in self._batches
        ]
        try:
            field = pa.field(label, pa.null())
            for kind in dict.fromkeys(array.type for array in arrays):
                field = widened(field, pa.field(label, kind))
            return pa.chunked_array([conformed(array, field.type) for array in arrays], field.type)
        except ARROW_ERRORS as error:
            raise OutputError(
                f"cannot write {label!r}: a column has one type, and none fits ({error}). "
                "Convert the values, or drop the label."
            ) from None
