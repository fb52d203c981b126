"""Generation with a language model, from a folder of onnxruntime-genai's builder."""

import array
import functools
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

from . import _native
from ._device import DeviceLike, as_device
from ._errors import InvalidArgument

if TYPE_CHECKING:
    from ._text import Tokenizer

Prompt = str | Sequence[Mapping[str, Any]]


class Sampling(TypedDict, total=False):
    """The first four default to what the folder recommends, and the seed to a new one. Temperature 0 is greedy."""

    repetition_penalty: float
    temperature: float
    top_k: int
    top_p: float
    seed: int
    max_tokens: int
    ignore_end: bool


class GeneratorStatistics(NamedTuple):
    """The tokens of prompts and the steps that have been run, and the cache's size now."""

    prompt_tokens: int
    steps: int
    cache_bytes: int


def _count(name: str, value: int | None, least: int = 1, bits: int = 31) -> int:
    """Gives None as 0, which is the C API's default."""
    if value is not None and not least <= value < 2**bits:
        raise InvalidArgument(f"{name} is {value}, and must be from {least} to {2**bits - 1}")
    return value or 0


class Generator:
    """A language model and its cache, for `sequences` that advance together, each of at most `context` tokens."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        device: DeviceLike = None,
        sequences: int = 1,
        context: int | None = None,
        chunk: int | None = None,
    ) -> None:
        self.folder, self.device = Path(folder), as_device(device)
        sizes = _count("sequences", sequences), _count("context", context), _count("chunk", chunk)
        self._handle, *fields, sampling = _native.open_generator(self.device._handle, os.fsencode(folder), *sizes)
        self.vocabulary: int = fields[0]
        self.context: int = fields[1]
        self.end_tokens: list[int] = fields[2]
        self._sampling = dict(zip(Sampling.__annotations__, sampling, strict=False))
        self._readers: dict[int, object] = {}

    @functools.cached_property
    def tokenizer(self) -> "Tokenizer":
        from ._text import Tokenizer

        return Tokenizer(self.folder)

    def tokens(self, prompt: Iterable[int], *, sequence: int = 0, **sampling: Unpack[Sampling]) -> Iterator[int]:
        """The tokens that follow `prompt`, an end token included. The sequence's earlier iterator ends."""
        if unknown := sampling.keys() - Sampling.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        given: dict[str, Any] = self._sampling | {key: value for key, value in sampling.items() if value is not None}
        fields = (
            given["repetition_penalty"],
            given["temperature"],
            _count("top_k", given["top_k"], 0),
            given["top_p"],
            _count("seed", given.get("seed", secrets.randbits(64)), 0, 64),
            _count("max_tokens", given.get("max_tokens")),
            given.get("ignore_end", False),
        )
        _native.prompt(self._handle, _count("sequence", sequence, 0), array.array("i", prompt).tobytes(), fields)
        reader = self._readers[sequence] = object()
        tokens = self._read(sequence, reader)
        next(tokens)  # Or closing it before its first token would not end the sequence.
        return tokens

    def _read(self, sequence: int, reader: object) -> Iterator[int]:
        try:
            yield -1
            while self._readers[sequence] is reader and (token := _native.next_token(self._handle, sequence)) >= 0:
                yield token
        finally:
            if self._readers[sequence] is reader:
                _native.stop_sequence(self._handle, sequence)

    def text(
        self, prompt: Prompt, *, raw: bool = False, sequence: int = 0, **sampling: Unpack[Sampling]
    ) -> Iterator[str]:
        """The answer to messages, in pieces. A string is one message from the user; with `raw`, or for a model without
        a chat template, it is a text to continue."""
        if isinstance(prompt, str) and (raw or not self.tokenizer.has_template):
            before = tokens = self.tokenizer.encode(prompt)
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            before, tokens = [], self.tokenizer.encode_chat(messages)
        answer = self.tokens(tokens, sequence=sequence, **sampling)
        return self.tokenizer.stream((token for token in answer if token not in self.end_tokens), before)

    def cancel(self) -> None:
        """From another thread: makes the iterator that is waiting for a token raise Cancelled."""
        _native.cancel_generation(self._handle)

    def statistics(self) -> GeneratorStatistics:
        return GeneratorStatistics(*_native.generator_statistics(self._handle))


def generate(
    model: Generator | str | os.PathLike[str], prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]
) -> Iterator[str]:
    """Generator.text, of a generator or of a folder that is opened for this one answer."""
    return (model if isinstance(model, Generator) else Generator(model)).text(prompt, raw=raw, **sampling)
