"""What the sink and the source need of a database, and the retries that both share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import tenacity

from lpel.connectors.sql.values import Kind
from lpel.errors import Error
from snet.model.warning import warn

# How long a database may be away, or locked, before the job fails.
RETRY_SECONDS = 120.0
# Marks a table whose columns follow the records.
MADE_HERE = "Made by RALPEL, which adds columns as records need them."

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any] | None
# A piece of a query's result: its labels, and some rows.
Rows = tuple[list[str], list[Any]]


class Field(NamedTuple):
    """A column of a table. Besides a `Kind`, it may hold any "number", an "array" or "any" value."""

    kind: str
    has_default: bool = False


class Schema(NamedTuple):
    fields: dict[str, Field]
    is_made_here: bool


def quoted(name: str) -> str:
    """The only way in which a label or a table's name gets into a statement."""
    return '"' + name.replace('"', '""') + '"'


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


def on_conflict(labels: Sequence[str], key: Sequence[str]) -> str:
    if not key:
        return ""
    changes = ", ".join(f"{quoted(label)} = excluded.{quoted(label)}" for label in labels if label not in key)
    return f" ON CONFLICT ({listed(key)}) DO " + (f"UPDATE SET {changes}" if changes else "NOTHING")


class Database:
    """One connection, which is opened when it is needed. `name` holds no secret."""

    name: str
    # The driver's base exception, and what stands for a parameter in a statement.
    error: ClassVar[type[Exception]]
    mark: ClassVar[str]
    # The type of the column that is made for each kind.
    types: ClassVar[Mapping[str, str]]
    # Whether a commit can take effect although it seems to fail.
    is_remote: ClassVar[bool]

    _connection: Any = None
    _was_reached = False

    def execute(self, statement: str, parameters: Parameters = None) -> Any:
        if self._connection is None:
            self._connection, self._was_reached = self._connect(), True
        return self._connection.execute(statement, *([parameters] if parameters else []))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def retrying(self, action: Callable[[], T], failure: type[Error], doing: str) -> T:
        """Repeat `action` on a new connection while the fault may pass. A wrong address fails at once."""

        def may_pass(error: BaseException) -> bool:
            return isinstance(error, self.error) and self._was_reached and self._may_pass(error)

        def disconnect(state: tenacity.RetryCallState) -> None:
            self.close()
            if state.attempt_number == 1 and state.outcome:
                warn(f"cannot {doing} for now, and will try again: {self.explain(state.outcome.exception())}")

        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            wait=tenacity.wait_exponential(0.05, max=2),
            stop=tenacity.stop_after_delay(RETRY_SECONDS),
            before_sleep=disconnect,
            reraise=True,
        )
        try:
            return attempts(action)
        except self.error as error:
            cause = self.explain(error)
        # Out here, the driver's exception does not hang on ours. It knows the password.
        raise failure(f"cannot {doing}: {cause}")

    @contextlib.contextmanager
    def transaction(self, table: str) -> Iterator[None]:
        """It starts when any other of ours on this table has ended."""
        try:
            self._begin(table)
            yield
            self.execute("COMMIT")
        except BaseException:
            self.close()
            raise

    def refusal_of(self, action: Callable[[], None]) -> str | None:
        """Do it, or else undo it and say why the database refuses its rows."""
        self.execute("SAVEPOINT lpel")
        reason = None
        try:
            action()
        except self.error as error:
            if not self._is_refusal(error):
                raise
            reason = self.explain(error)
            self.execute("ROLLBACK TO lpel")
        self.execute("RELEASE lpel")
        return reason

    def explain(self, error: object) -> str:
        return " ".join(str(error).split())

    def check(self) -> None:
        """Raise if it cannot be reached, and change nothing."""
        raise NotImplementedError

    def quoted_table(self, table: str) -> str:
        return quoted(table)

    def beside(self, table: str, name: str) -> str:
        """What a table called `name` goes by in the schema of `table`."""
        return name

    def schema(self, table: str) -> Schema | None:
        raise NotImplementedError

    def create(self, table: str, definitions: str) -> None:
        raise NotImplementedError

    def column_for(self, label: str, schema: Schema) -> str | None:
        """The column that the database takes this label to mean."""
        return label if label in schema.fields else None

    def objection_to(self, label: str) -> str | None:
        """Why no column can have this name."""
        return None if label and "\0" not in label else "is no name for a column"

    def widen(self, table: str, label: str, field: Field, kinds: list[Kind], values: list[Any]) -> bool:
        """Change a column's type if these values need that and no value would change. True if it did."""
        return False

    def converts(self, kind: Kind, target: str) -> bool:
        """Whether the database itself stores such a value in such a column without a loss, or objects."""
        raise NotImplementedError

    def insert(self, table: str, schema: Schema, columns: dict[str, list[Any]], key: Sequence[str]) -> None:
        """With a `key`, a row updates the one that has its key, which may be an earlier one of these."""
        raise NotImplementedError

    def select(
        self, query: str, parameters: Parameters, size: Callable[[], int]
    ) -> Generator[Rows, None, None]:
        """The result, in pieces of `size()` rows."""
        raise NotImplementedError

    def restorers(self, table: str) -> dict[str, Callable[[Any], Any]]:
        """For the columns whose values the driver gives in their plain forms."""
        return {}

    def _connect(self) -> Any:
        raise NotImplementedError

    def _begin(self, table: str) -> None:
        raise NotImplementedError

    def _may_pass(self, error: Any) -> bool:
        raise NotImplementedError

    def _is_refusal(self, error: Any) -> bool:
        raise NotImplementedError


def pieces(cursor: Any, size: Callable[[], int]) -> Generator[Rows, None, None]:
    labels = [column[0] for column in cursor.description or ()]
    while rows := cursor.fetchmany(size()):
        yield labels, rows
