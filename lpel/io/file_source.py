"""Files and standard input as sources."""

from __future__ import annotations

import codecs
import contextlib
import io
import math
import os
import weakref
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, BinaryIO

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from lpel.errors import OptionError
from lpel.io.block import refuse
from lpel.io.bookmark import Bookmark
from lpel.io.chunk import Chunk, LineSplitter
from lpel.io.compression import codec_of, decompressed
from lpel.io.delimited.options import CsvOptions
from lpel.io.file_reader import FileReader, FileSplitter
from lpel.io.formats import JsonLines, TextLines
from lpel.io.input_files import STANDARD_INPUT, InputFile, LocalFile, explaining, for_each
from lpel.io.json_items import ARRAY, has_items, json_splitter
from lpel.io.line_ranges import MIN_FILE_BYTES, TOP_BYTES, RangeSplitter
from lpel.io.lines import Lines, encoding_named, is_seekable
from lpel.io.live import PipeReader
from lpel.io.names import DELIMITERS, Format, format_of
from lpel.io.partitions import LabelledChunk, folder_labels, folder_texts
from lpel.io.source import Extent, Reader, Source, UnknownLength
from lpel.io.splits import SharedFile, Splitting
from snet import Record
from snet.model.patterns import name_of
from snet.state.partitions import files_from

if TYPE_CHECKING:
    from lpel.io.delimited.cells import Cells
    from lpel.io.delimited.layout import Layout
    from lpel.io.delimited.rows import Rows
    from lpel.io.parquet.dataset import Dataset

_MAX_BATCH_LINES = 32_768
# So much of a file is read to guess how many items it has.
_GUESSING_BYTES = 1 << 20
# To open a smaller file costs about as much as to read it.
_MIN_SAMPLED_BYTES = 1 << 16
# With so many files, cores read small ones whole. A compressed one cannot be split, and so may be larger.
_FEWEST_GROUPED, _MAX_COMPRESSED_BYTES = 4, 8 << 20


class FileSource(Source):
    def __init__(
        self,
        path: str,
        files: Sequence[InputFile],
        root: str,
        format: Format,
        encoding: str,
        options: CsvOptions,
        partitions: bool,
    ) -> None:
        """Partition folders are looked for under `root`."""
        self.name = files[0].name if path == STANDARD_INPUT else path
        self.format = format
        self.is_standard_stream = path == STANDARD_INPUT
        self._files = {file.name: file for file in files}
        self._listed = list(self._files.values())
        has_folders = partitions and not self.is_standard_stream
        self._folders = {name: folder_texts(name, root) for name in self._files if has_folders}
        self._folder_keys = list(dict.fromkeys(chain.from_iterable(self._folders.values())))
        self._declared = {key: options.types[key] for key in self._folder_keys if key in options.types}
        if format not in DELIMITERS and replace(options, types={}) != CsvOptions():
            raise OptionError(
                f"header, delimiter, decimal, totals and quotes are for CSV and TSV; {path} is {format}"
            )
        if format not in DELIMITERS and self._declared != options.types:
            raise OptionError(f"types= is for CSV, TSV and partition folders; {path} is {format}")
        self._options = options
        self._encoding = encoding_named(encoding)
        with explaining(self.name):
            self.live = not files[0].is_regular()
        self._opened: io.BufferedReader | None = None
        self._is_read_once = self.live or self.is_standard_stream
        self._copy: BinaryIO | None = None
        # Of the pipe that is being read.
        self._descriptor = -1
        self._dataset: Dataset | None = None
        self._stamp: list[tuple[int, int]] = []
        self.largest_batch = _MAX_BATCH_LINES if format in ("text", "jsonl") and not self.live else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None, "_copy": None}

    def expect_records(self) -> None:
        """If the name does not tell the format, choose between XML and JSON Lines by the first character."""
        name = next(iter(self._files))
        if format_of(name, None, "jsonl") == "jsonl" != self.format:
            self._opened = self._open_file(name)
            start = self._opened.peek().removeprefix(codecs.BOM_UTF8).lstrip()
            self.format = "xml" if start.startswith(b"<") else "jsonl"

    def __iter__(self) -> Iterator[Record]:
        if self.format == "xml":
            from lpel.io.xml_records import read_records

            labels = self._folder_labels()
            for name, stream in self._streams(self._files):
                with explaining(name):
                    for record in read_records(stream, name):
                        yield record | labels[name] | record if labels.get(name) else record
            return
        with contextlib.closing(FileReader(self._splitters, self.name)) as reader:
            for chunk in reader.chunks():
                yield from chunk.records(refuse)[0]

    def open(self) -> Reader:
        if self.format == "xml":
            return super().open()
        if self.live and len(self._files) == 1 and self.format != "parquet":
            return PipeReader(self._splitters(Bookmark(), Splitting()), self.name, lambda: self._descriptor)
        return FileReader(self._splitters, self.name)

    def column_types(self) -> Mapping[str, Any]:
        return self._parquet().column_types(self._folder_keys) if self.format == "parquet" else {}

    def stored_bytes(self) -> int:
        with explaining(self.name):
            return 0 if self._is_read_once else sum(file.stamp()[0] for file in self._files.values())

    def has_json_items(self) -> bool:
        """Whether any file is a JSON array or has indented objects, so that its items are not its lines."""
        streams = self._streams(self._files if self.format == "jsonl" else ())
        return any(has_items(stream.read(_GUESSING_BYTES)) for _, stream in streams)

    def local_bytes(self) -> float:
        is_local = not self._is_read_once and all(type(file) is LocalFile for file in self._files.values())
        calls_user = any(kind not in (str, int, float, bool) for kind in self._options.types.values())
        return self.stored_bytes() if is_local and not calls_user else math.inf

    def extent(self) -> Extent:
        if self._is_read_once:
            raise UnknownLength(f"{self.name} can be read only once, so it cannot be counted")
        with explaining(self.name):
            sizes = {name: file.stamp()[0] for name, file in self._files.items()}
        name = max(sizes, key=sizes.__getitem__)
        # Not by `_open_file`, which may have the first file waiting for the job.
        with explaining(name), self._files[name].open() as file, decompressed(file) as stream:
            if self.format == "parquet":
                from lpel.io.parquet.splitting import ParquetSplitter

                with _seekable(stream) as whole:
                    items, size = ParquetSplitter(whole, name, None).rows, sizes[name]
            else:
                top = stream.read(_GUESSING_BYTES)
                is_array = self.format == "jsonl" and ARRAY.match(top)
                items = top.count(b"</record>" if self.format == "xml" else b"}," if is_array else b"\n")
                size = file.tell()
        return Extent(max(items, 1) * sum(sizes.values()) // max(size, 1), repeats=True)

    def heads(self, count: int) -> Iterator[list[Record] | None]:
        if (
            len(self._files) > 1
            and self.format != "xml"
            and all(f.is_regular() for f in self._files.values())
        ):
            splitters = self._splitters(Bookmark(), Splitting())
            chunks = filter(None, (splitter.cut(count) for splitter in splitters))
            chunk = next(chunks, None)
            for name in self._files:
                if chunk and chunk.partition == name:
                    yield chunk.records(lambda error: None)[0]
                    chunk = next(chunks, None)
                else:
                    yield None

    def fingerprint(self) -> str | None:
        return None if self._is_read_once else self._summary(for_each(self._files.values(), _digest_of))

    def quick_fingerprint(self) -> str | None:
        with explaining(self.name):
            versions = [None] if self._is_read_once else [file.version() for file in self._files.values()]
        return None if None in versions else self._summary([repr(versions).encode()])

    def _summary(self, of_files: Iterable[bytes]) -> str:
        digest = xxhash.xxh3_128()
        for each in of_files:
            digest.update(each)
        if self._folder_keys:
            digest.update(repr([*self._folders.values(), *map(name_of, self._declared.values())]).encode())
        options = f" {self._options.fingerprint()}" if self.format in DELIMITERS else ""
        return f"{self.format} {self._encoding}{options} {digest.hexdigest()}"

    def _splitters(self, start: Bookmark, splitting: Splitting) -> Generator[FileSplitter]:
        """From the file of the bookmark on."""
        labels, names = self._folder_labels(), list(self._files)
        for numbers, group in self._runs(range(start.file, len(names)), splitting, labels):
            if group:
                yield group
                continue
            for top, splitter in self._bare_splitters(numbers, start.layouts, splitting):
                if len(names) == 1 and not self._folder_keys:
                    yield splitter
                else:
                    name, following = names[top.file], top.file + 1
                    backlog = (name, files_from(following)) if following < len(names) else (name,)
                    yield _InFile(splitter, top, labels.get(name, {}), backlog)

    def _runs(
        self, numbers: range, splitting: Splitting, labels: dict[str, Record]
    ) -> Iterator[tuple[range, FileSplitter | None]]:
        """The numbers of its files in runs, with a splitter for each run of small ones, which cores read."""
        is_of_lines = self.format in ("text", "jsonl") and not self._is_read_once
        if not (splitting.may_gather and is_of_lines and len(self._files) >= _FEWEST_GROUPED):
            yield numbers, None
            return
        from lpel.io.file_groups import GroupSplitter, Member

        def kind(member: Member) -> object:
            codec = codec_of(member.file.name)
            is_small = member.size < (_MAX_COMPRESSED_BYTES if codec else MIN_FILE_BYTES)
            return bool(is_small and (member.size or member.file.is_regular())) and (codec or True)

        with explaining(self.name):
            files = map(self._listed.__getitem__, numbers)
            members = [Member(file, file.stamp()[0], labels.get(file.name, {})) for file in files]
            runs = [(is_small, list(run)) for is_small, run in groupby(members, kind)]
        split = partial(_lines_in, self.format, self._encoding)
        for is_small, run in runs:
            own, numbers = numbers[: len(run)], numbers[len(run) :]
            yield own, GroupSplitter(run, split, own.start) if is_small else None

    def _bare_splitters(
        self, numbers: range, layouts: tuple[int, ...], splitting: Splitting
    ) -> Iterator[tuple[Bookmark, FileSplitter]]:
        """Each with the bookmark of its file's top."""
        names = [self._listed[number].name for number in numbers]
        if self.format == "parquet":
            dataset = self._parquet()
            for number, (name, file) in zip(numbers, self._parquet_files(names), strict=True):
                yield Bookmark(file=number), dataset.splitter(file, name, splitting)
        elif self.format in DELIMITERS:
            yield from self._row_splitters(numbers, layouts, splitting)
        else:
            for number, (name, stream) in zip(numbers, self._streams(names), strict=True):
                ranges = self._ranges(name, stream, splitting)
                splitter = ranges or _lines_in(self.format, self._encoding, stream, name, self.live)
                yield Bookmark(file=number), splitter

    def _row_splitters(
        self, numbers: range, layouts: tuple[int, ...], splitting: Splitting
    ) -> Iterator[tuple[Bookmark, FileSplitter]]:
        """A file's layout goes by those before it, so the tops that have changed it are read again."""
        from lpel.io.delimited.layout import read_layout
        from lpel.io.delimited.rows import Rows

        known, layout = self._declared_cells(), None
        needed = [*layouts, *numbers]
        streams = self._streams([self._listed[number].name for number in needed])
        for number, (name, stream) in zip(needed, streams, strict=True):
            rows, earlier = Rows(stream, name, self._encoding, live=self.live, keep_crlf=True), layout
            layout = read_layout(rows, self._options, DELIMITERS[self.format], known, earlier)
            if number in numbers:
                if layout:
                    top = Bookmark(file=number, layouts=layouts)
                    yield top, self._row_splitter(stream, rows, layout, splitting)
                layouts += (number,) * (layout != earlier)

    def _row_splitter(
        self, stream: io.BufferedReader, rows: Rows, layout: Layout, splitting: Splitting
    ) -> FileSplitter:
        from lpel.io.delimited.ranges import RowRangeSplitter

        file, top = self._shared(rows.name, stream, splitting)
        if file and RowRangeSplitter.suits(top, layout.dialect):
            return RowRangeSplitter(rows, layout, file, top)
        from lpel.io.delimited.chunk import CsvRows

        rows.count_from_here()
        return LineSplitter(rows, partial(CsvRows, layout=layout))

    def _ranges(self, name: str, stream: io.BufferedReader, splitting: Splitting) -> RangeSplitter | None:
        """If its lines can be found from anywhere in it."""
        file, top = self._shared(name, stream, splitting)
        if not (file and RangeSplitter.suits(top)) or (self.format == "jsonl" and has_items(top)):
            return None
        return RangeSplitter(TextLines if self.format == "text" else JsonLines, name, file, top)

    def _shared(
        self, name: str, stream: io.BufferedReader, splitting: Splitting
    ) -> tuple[SharedFile | None, bytes]:
        """It and its first bytes, if it is a large file of UTF-8 that the cores can read."""
        is_plain = self._encoding in ("utf-8", "utf-8-sig") and not self._is_read_once
        file = splitting.share(name, stream) if is_plain else None
        # What a survey cannot pass over by offset is read twice.
        is_brief = splitting.is_sampled and len(self._files) > 1
        if file is None or file.size < (_MIN_SAMPLED_BYTES if is_brief else MIN_FILE_BYTES):
            return None, b""
        return file, file.read(0, min(file.size // 16, TOP_BYTES) if is_brief else TOP_BYTES)

    def _folder_labels(self) -> dict[str, Record]:
        if not self._folder_keys:
            return {}
        readers = self._parquet().folder_readers() if self.format == "parquet" else {}
        declared = {key: cells.value for key, cells in self._declared_cells().items()}
        return folder_labels(self._folders, readers | declared)

    def _declared_cells(self) -> dict[str, Cells]:
        if not self._declared:
            return {}
        from lpel.io.delimited.cells import Cells

        return {label: Cells(label, kind, is_declared=True) for label, kind in self._declared.items()}

    def _parquet(self) -> Dataset:
        """Surveyed again once a file has changed."""
        from lpel.io.parquet.dataset import Dataset

        with explaining(self.name):
            stamp = [] if self._is_read_once else [file.stamp() for file in self._files.values()]
        if self._dataset is None or stamp != self._stamp:
            self._dataset, self._stamp = Dataset(self._parquet_files(self._files)), stamp
        return self._dataset

    def _parquet_files(self, names: Collection[str]) -> Iterator[tuple[str, BinaryIO]]:
        """A pipe is copied once, and serves both the survey and the reading."""
        if self._copy:
            yield self.name, self._copy
            return
        for name, stream in self._streams(names):
            with _seekable(stream) as file:
                if self._is_read_once:
                    self._copy = open(os.dup(file.fileno()), "rb")  # noqa: SIM115
                    weakref.finalize(self, self._copy.close)
                yield name, file

    def _streams(self, names: Collection[str]) -> Iterator[tuple[str, io.BufferedReader]]:
        opened = for_each([self._files[name] for name in names], lambda file: self._open_file(file.name))
        for name, file in zip(names, opened, strict=True):
            with file, explaining(name), decompressed(file) as stream:
                self._descriptor = file.fileno() if self.live else -1
                yield name, stream

    def _open_file(self, name: str) -> io.BufferedReader:
        if name == next(iter(self._files)) and (opened := self._opened):
            self._opened = None
            return opened
        with explaining(name):
            return self._files[name].open()


class _InFile(Struct):
    """Says which of several files a chunk is from, and gives it the labels of that file's folders."""

    splitter: FileSplitter
    start: Bookmark
    labels: Record
    backlog: tuple[str, ...]

    def cut(self, wanted: int) -> Chunk | None:
        if (chunk := self.splitter.cut(wanted)) is not None:
            chunk = LabelledChunk(chunk, self.labels) if self.labels else chunk
            chunk.partition, chunk.backlog = self.backlog[0], self.backlog
        return chunk

    def skip(self, count: int) -> int:
        return self.splitter.skip(count)

    def tell(self) -> Bookmark:
        return replace(self.splitter.tell(), file=self.start.file, layouts=self.start.layouts)

    def seek(self, offset: int, line: int) -> bool:
        return self.splitter.seek(offset, line)


def _digest_of(file: InputFile) -> bytes:
    with explaining(file.name):
        return file.digest()


@contextlib.contextmanager
def _seekable(stream: io.BufferedReader) -> Iterator[BinaryIO]:
    """Parquet is read from its end."""
    if is_seekable(stream):
        yield stream
        return
    import tempfile

    with tempfile.TemporaryFile() as copy:
        with explaining("the input"):
            import shutil

            shutil.copyfileobj(stream, copy)
            copy.flush()
        yield copy


def _lines_in(
    format: Format, encoding: str, stream: io.BufferedReader, name: str, live: bool = False
) -> LineSplitter:
    if format == "text":
        return LineSplitter(Lines(stream, name, encoding, live=live), TextLines)
    return json_splitter(stream, name, encoding, live=live)
