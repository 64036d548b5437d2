"""`candidates` from end to end: read the dialogs and their pool, and write them in VisDial's layout with options."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from extractors.disk import atomic_file, require_output_file
from extractors.errors import UserError
from extractors.progress import progress_bar
from extractors.text.dialogs import Dialog, Dialogs, Round, read_dialogs
from extractors.text.glove import word_vectors
from extractors.text.sources import GloveSource
from extractors.text.tokenized import tokenize_dialogs
from kbgn.candidates import CandidateMaker
from workflows.run_settings import CandidateSettings


def make_candidates(settings: CandidateSettings) -> dict[Path, int]:
    """Returns each written file's count of lists."""
    for path in filter(None, (settings.out, settings.held_out)):
        require_output_file(path, settings.dialogs, settings.pool)
    glove = GloveSource.of(settings.glove)
    dialogs = _without_options(settings.dialogs, settings)
    count = len(dialogs)
    if settings.hold_out >= count:
        raise UserError(f"--hold-out {settings.hold_out} leaves none of the {count} dialogs. Lower it.")
    kept = pool = range(count - settings.hold_out)
    if settings.pool and settings.pool.resolve() != settings.dialogs.resolve():
        dialogs = _joined(dialogs, _without_options(settings.pool, settings))
        pool = range(count, len(dialogs))
    text = tokenize_dialogs(dialogs)
    vectors = word_vectors(text.word_list(), glove.file())
    maker = CandidateMaker(text, vectors, _rounds(dialogs, pool), settings.options, settings.seed)
    parts = {settings.out: kept} | ({settings.held_out: range(kept.stop, count)} if settings.held_out else {})
    return {path: _write(path, dialogs, part, pool, maker) for path, part in parts.items()}


def _without_options(path: Path, settings: CandidateSettings) -> Dialogs:
    dialogs = read_dialogs(path)
    rounds = len(dialogs.question)
    blank = {
        "options": np.zeros(0, np.int32),
        "option_start": np.zeros(rounds + 1, int),
        "gt_index": np.full(rounds, -1),
    }
    return replace(dialogs, task=settings.task, **blank)  # type: ignore[arg-type]


def _joined(first: Dialogs, second: Dialogs) -> Dialogs:
    return replace(
        first,
        image=np.r_[first.image, second.image],
        numbered=np.r_[first.numbered, second.numbered],
        round_start=np.r_[first.round_start, first.round_start[-1] + second.round_start[1:]],
        question=np.r_[first.question, second.question + len(first.questions)],
        answer=np.r_[first.answer, np.where(second.answer < 0, -1, second.answer + len(first.answers))],
        option_start=np.r_[first.option_start, second.option_start[1:]],
        gt_index=np.r_[first.gt_index, second.gt_index],
        captions=first.captions + second.captions,
        questions=first.questions + second.questions,
        answers=first.answers + second.answers,
    )


def _rounds(dialogs: Dialogs, some: range) -> np.ndarray:
    return np.arange(dialogs.round_start[some.start], dialogs.round_start[some.stop])


def _write(path: Path, dialogs: Dialogs, part: range, pool: range, maker: CandidateMaker) -> int:
    """The file's tables hold only its own strings and the pool's."""
    rounds, targets = _rounds(dialogs, part), dialogs.targets()
    tables, numbers = {}, {}
    for kind, strings in (("question", dialogs.questions), ("answer", dialogs.answers)):
        used = getattr(dialogs, kind)[np.r_[rounds, _rounds(dialogs, pool)] if kind == dialogs.task else rounds]
        used = np.unique(used[used >= 0])
        tables[f"{kind}s"] = [strings[index] for index in used.tolist()]
        numbers[kind] = np.full(len(strings) + 1, -1)
        numbers[kind][used] = np.arange(len(used))
    with_target = rounds[targets[rounds] >= 0]
    if not len(with_target):
        raise UserError(f"No round has a true {dialogs.task} to make options for. Check the dialogs.")
    lists, as_option = maker.options(with_target), numbers[dialogs.task][targets]

    def one_round(number: int) -> Round:
        question, answer = (int(numbers[kind][getattr(dialogs, kind)[number]]) for kind in ("question", "answer"))
        result = Round(question, None if answer < 0 else answer)
        if targets[number] >= 0:
            options, result.gt_index = next(lists)
            setattr(result, f"{dialogs.task}_options", as_option[options].tolist())
        return result

    content = {"version": "1.0", "split": path.stem, "task": dialogs.task, "data": tables | {"dialogs": []}}
    with atomic_file(path) as file, progress_bar(len(part), "dialog", delay=2) as bar:
        file.write(msgspec.json.encode(content).removesuffix(b"]}}"))  # The dialogs are streamed into that list.
        for number in part:
            dialog = Dialog(
                dialogs.image_id(number), dialogs.captions[number], list(map(one_round, dialogs.rounds_of(number)))
            )
            file.write(b"," * (number > part.start) + msgspec.json.encode(dialog))
            bar.update()
        file.write(b"]}}")
    return len(with_target)
