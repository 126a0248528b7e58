"""What a Loader mixes and how it packs, as the user describes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, SupportsFloat

from ..._arguments import whole
from ..._errors import Error, InvalidArgument
from ..._native import SEQUENCE_KEYS, Progress
from .source import Source, names_files, with_defaults

# A source's job is named LOADER/SOURCE, which must fit the limit on a job's name.
_NAME_BYTES = 128


class Mix:
    """Named sources that take turns by weight, without end. Each source has passes of its own.

    Args:
        sources: Each `Source` by its name. `loader.ids`, `loader.sources` and saved states know
            a source by that name.
    """

    def __init__(self, sources: Mapping[str, Source]) -> None:
        if not isinstance(sources, Mapping):
            raise TypeError(
                f"a Mix takes a dict of names and sources, not {type(sources).__name__}"
            )
        checked = {name: _checked(name, source) for name, source in sources.items()}
        # The Rust core numbers the sources in sorted order.
        self._sources = dict(sorted(checked.items()))
        Progress.check_weights([(name, each.weight) for name, each in self._sources.items()])

    def __repr__(self) -> str:
        return f"Mix({self._sources!r})"


@dataclass(frozen=True)
class Pack:
    """How documents are packed into rows of `length` tokens.

    Args:
        length: The tokens in a row.
        split: Whether a document goes on in the next row. If not, documents stay whole, rows are
            padded, and a document that is longer than a row is cut.
        pad_id: The token that pads a row.
        cu_seqlens: Adds `cu_seqlens` and `max_seqlen` to each batch.
        carry: The keys whose values belong to a document and not to its tokens, such as
            `pixel_values`. A batch has them joined along their first dimension, in the order of
            the documents. Needs `split=False`.
    """

    length: int
    split: bool = True
    _: KW_ONLY
    pad_id: int = 0
    cu_seqlens: bool = False
    carry: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.length, bool):
            raise TypeError("give the length of a packed row in tokens, such as pack=2048")
        if self.split not in (True, False):
            raise TypeError(f"split must be True or False, not {self.split!r}")
        keys = (self.carry,) if isinstance(self.carry, str) else tuple(self.carry)
        object.__setattr__(self, "carry", keys)
        if keys and self.split:
            raise InvalidArgument("what a document carries cannot be split; give split=False")
        if own := {"input_ids", "labels", "position_ids", *SEQUENCE_KEYS}.intersection(keys):
            raise InvalidArgument(f"a packed batch has its own {min(own)!r}; leave it out of carry")
        whole("pad_id", self.pad_id, bits=63)
        Progress.check_pack((whole("a packed row's length", self.length), bool(self.split)))


class SourceAccount(NamedTuple):
    """What a source has given to all ranks, since the first step of the run.

    Attributes:
        weight: The source's share of the mix, from 0 to 1.
        passes: The passes that the source has completed.
        records: The records that gave a row, or a part of one.
        tokens: The packed tokens without padding, or the sum of the sizes under a `Budget`.
            Otherwise 0.
        dropped: The records that a transform dropped.
        failed: The records that raised or could not be read.
        cut: The documents that were cut to a row's length.
        cut_tokens: The tokens that those documents lost.
    """

    weight: float
    passes: int
    records: int
    tokens: int
    dropped: int
    failed: int
    cut: int
    cut_tokens: int


def sources_of(mix: Mix, defaults: Source) -> dict[str, Source]:
    """The sources, sorted by name. Reading options that a source lacks come from `defaults`."""
    return {name: with_defaults(source, defaults) for name, source in mix._sources.items()}


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Puts the source's name before the errors that its arguments or its files cause."""
    try:
        yield
    except (Error, TypeError) as error:
        error.args = (f"source {source!r}: {error}",)
        raise


def _checked(name: str, source: Source) -> Source:
    if not isinstance(name, str) or not 0 < len(name.encode(errors="replace")) <= _NAME_BYTES:
        raise InvalidArgument(f"a source's name must be 1 to {_NAME_BYTES} bytes of text: {name!r}")
    with naming(name):
        if not isinstance(source, Source):
            raise TypeError(f"write Source(data, weight=...), not a bare {type(source).__name__}")
        weight = _weight(source.weight)
        if source.transform is not None and not callable(source.transform):
            raise TypeError(f"its transform must be a function, not {source.transform!r}")
        names_files(source.data)
    return Source(source, weight)


def _weight(given: Any) -> float:
    # An array of several numbers also claims to be a float.
    with suppress(OverflowError, RuntimeError, TypeError, ValueError):
        if isinstance(given, SupportsFloat):
            return float(given)
    raise TypeError(f"its weight must be a number, not {given!r}")
