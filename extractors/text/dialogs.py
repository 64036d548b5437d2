"""Reading dialogs: VisDial's layout, or a user's own as JSON Lines of plain strings."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from extractors.archives import JSON_ERRORS, read_data
from extractors.errors import UserError
from extractors.store.hdf5 import texts
from extractors.text.rounds import MAX_OPTIONS, MAX_ROUNDS, Rounds, Task
from extractors.text.tokens import normalised_text

_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Options = Annotated[list[_Index], msgspec.Meta(max_length=MAX_OPTIONS)]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
_ROUND_COUNT = msgspec.Meta(min_length=1, max_length=MAX_ROUNDS)


@dataclass(frozen=True, kw_only=True, eq=False)
class Dialogs(Rounds):
    """The rounds' numbers point into `questions` and `answers`."""

    captions: list[str]
    questions: list[str]
    answers: list[str]


class Round(msgspec.Struct, gc=False, omit_defaults=True):
    question: _Index
    answer: _Index | None = None
    answer_options: _Options | None = None
    question_options: _Options | None = None
    gt_index: _Index | None = None


class Dialog(msgspec.Struct, gc=False):
    image_id: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | _Name
    caption: str
    dialog: Annotated[list[Round], _ROUND_COUNT]


class _Data(msgspec.Struct):
    questions: list[str]
    answers: list[str]
    dialogs: list[msgspec.Raw]  # Decoded one at a time: as objects, VisDial train's options take 5 GB.


class _File(msgspec.Struct):
    data: _Data
    task: Task = "answer"


class _OwnRound(msgspec.Struct, gc=False):
    question: str
    answer: str | None = None
    options: Annotated[list[str], msgspec.Meta(max_length=MAX_OPTIONS)] | None = None


class _OwnDialog(msgspec.Struct, gc=False):
    image: int | _Name
    rounds: Annotated[list[_OwnRound], _ROUND_COUNT]
    caption: str | None = None


class _BadRound(Exception):
    def __init__(self, number: int, field: str, problem: str) -> None:
        super().__init__(f"round {number + 1}, field {field}: {problem}")


def read_dialogs(path: Path) -> Dialogs:
    data = read_data(path)
    try:
        file = msgspec.json.decode(data, type=_File)
    except JSON_ERRORS as error:
        if not re.search(rb'"(rounds|image)"\s*:', data):
            raise UserError(
                f"Cannot read {path}: {error}.\nDialogs must be UTF-8 JSON in VisDial's layout, or JSON Lines with "
                "`image`, `caption` and `rounds` on each line."
            ) from None
        return _read_own(path, data)
    numbered = ((f"dialog {number}", raw) for number, raw in enumerate(file.data.dialogs, 1))
    decode = msgspec.json.Decoder(Dialog, strict=False).decode
    return _collect(path, file.task, numbered, decode, file.data.questions, file.data.answers)


def _read_own(path: Path, data: bytearray) -> Dialogs:
    questions: list[str] = []
    answers: list[str] = []
    known: tuple[dict[str, int], dict[str, int]] = {}, {}
    decoder = msgspec.json.Decoder(_OwnDialog)

    def number(text: str, table: list[str]) -> int:
        found = known[table is answers].setdefault(text, len(table))
        if found == len(table):
            table.append(text)
        return found

    def convert(position: int, own: _OwnRound) -> Round:
        answer = own.answer
        if answer is not None and own.options and answer not in own.options:
            alike = (option for option in own.options if normalised_text(option) == normalised_text(own.answer or ""))
            if (answer := next(alike, None)) is None:
                raise _BadRound(position, "options", f"the answer {own.answer!r} is not among them")
        options = [number(option, answers) for option in own.options or ()]
        return Round(number(own.question, questions), None if answer is None else number(answer, answers), options)

    def decode(raw: Any) -> Dialog:
        own = decoder.decode(raw)
        return Dialog(str(own.image), own.caption or "", [convert(*numbered) for numbered in enumerate(own.rounds)])

    return _collect(path, "answer", _own_records(path, data), decode, questions, answers)


def _own_records(path: Path, data: bytearray) -> Iterator[tuple[str, Any]]:
    if not re.match(rb"\s*\[", data):
        return ((f"line {number}", line) for number, line in enumerate(data.splitlines(), 1) if line.strip())
    try:
        records = msgspec.json.decode(data, type=list[msgspec.Raw])
    except JSON_ERRORS as error:
        raise UserError(f"Cannot read {path}: {error}. Correct the file.") from None
    return ((f"dialog {number}", raw) for number, raw in enumerate(records, 1))


def _collect(
    path: Path,
    task: Task,
    records: Iterable[tuple[str, Any]],
    decode: Callable[[Any], Dialog],
    questions: list[str],
    answers: list[str],
) -> Dialogs:
    images, captions, round_counts, rows = [], [], [0], []
    packed_options = bytearray()
    for place, record in records:
        try:
            dialog = decode(record)
            place += f" (image {dialog.image_id})"
            for number in range(len(dialog.dialog)):
                row, options = _checked_round(dialog.dialog, number, task, len(questions), len(answers))
                rows.append(row)
                packed_options += struct.pack(f"={len(options)}i", *options)
        except (*JSON_ERRORS, _BadRound) as error:
            raise UserError(f"{path}, {place}, {_in_words(error)}. Correct the file.") from None
        images.append(dialog.image_id)
        captions.append(dialog.caption)
        round_counts.append(len(dialog.dialog))
    if not images:
        raise UserError(f"{path} holds no dialogs. Check the path.")
    question, answer, gt_index, option_counts = np.array(rows, np.int32).T.copy()
    dialogs = Dialogs(
        task=task,
        image=texts([str(image) for image in images]),
        numbered=np.array([isinstance(image, int) for image in images]),
        round_start=np.cumsum(round_counts),
        question=question,
        answer=answer,
        option_start=np.cumsum(np.r_[0, option_counts], dtype=np.int64),
        options=np.frombuffer(packed_options, np.int32),
        gt_index=gt_index,
        captions=captions,
        questions=questions,
        answers=answers,
    )
    _require_known_options(path, dialogs)
    return dialogs


def _checked_round(
    rounds: list[Round], number: int, task: Task, questions: int, answers: int
) -> tuple[tuple[int, int, int, int], Sequence[int]]:
    """Its question, answer, gt_index and count of options; and the options."""
    this, is_last = rounds[number], number == len(rounds) - 1
    answer, place = this.answer, this.gt_index
    options = (this.answer_options if task == "answer" else this.question_options) or ()
    if options and place is not None and place >= len(options):
        raise _BadRound(number, "gt_index", f"{place} is past the {len(options)} options")
    if task == "answer" and answer is None and options and place is not None:
        answer = options[place]
    if this.question >= questions:
        raise _BadRound(number, "question", f"{this.question} is past the file's {questions} questions")
    if answer is None and (not is_last or (task == "question" and options)):
        raise _BadRound(number, "answer", "it is missing, which only a last round's may be")
    if answer is not None and answer >= answers:
        raise _BadRound(number, "answer", f"{answer} is past the file's {answers} answers")
    truth = answer if task == "answer" else None if is_last else rounds[number + 1].question
    if not options:
        place = None
    elif truth is not None and place is None:
        if truth not in options:
            raise _BadRound(number, f"{task}_options", f"the true {task}, {truth}, is not among them")
        place = options.index(truth)
    elif truth is not None and place is not None and options[place] != truth:
        raise _BadRound(number, "gt_index", f"option {place} is {options[place]}, but the true {task} is {truth}")
    return (this.question, -1 if answer is None else answer, -1 if place is None else place, len(options)), options


def _require_known_options(path: Path, dialogs: Dialogs) -> None:
    count = len(dialogs.answers if dialogs.task == "answer" else dialogs.questions)
    if dialogs.options.max(initial=-1) >= count:
        position = dialogs.options.argmax()
        number = np.searchsorted(dialogs.option_start, position, side="right") - 1
        dialog = int(dialogs.dialog_of(np.array(number)))
        problem = f"{dialogs.options[position]} is past the file's {count} {dialogs.task}s"
        bad = _BadRound(number - dialogs.round_start[dialog], f"{dialogs.task}_options", problem)
        raise UserError(f"{path}, dialog {dialog + 1} (image {dialogs.image_name(dialog)}), {bad}. Correct the file.")


def _in_words(error: BaseException) -> str:
    """msgspec's "- at `$.dialog[3].answer`" as "round 4, field answer"."""
    problem, _, where = str(error).partition(" - at `$.")
    if match := re.match(r"(?:dialog|rounds)\[(\d+)\]\.?(\w*)", where):
        return f"round {int(match[1]) + 1}" + (f", field {match[2]}" if match[2] else "") + f": {problem}"
    return f"field {where.rstrip('`')}: {problem}" if where else problem
