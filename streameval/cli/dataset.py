"""The rows that `evaluate` is given: predictions beside their truth, from wherever each stands."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streameval.cli.failures import Failure
from streameval.cli.files.columns import Chunk
from streameval.cli.files.finding import InputFile, find_files
from streameval.cli.files.reading import Progress, read_files
from streameval.cli.files.selection import LABELS, NUMBERS, ONLY_COLUMN, TEXT, Request
from streameval.cli.job import Job

TRUTH = "(the truth)"  # Its key in a chunk: in a file of its own, it may share its name with the prediction.


class Dataset:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._files = [file for path in job.files for file in find_files(path)]
        self._truth_files = find_files(job.truth_file) if job.truth_file else []
        self.rereadable = all(file.size is not None for file in self._files + self._truth_files)
        self._unquoted: set[str] = set()
        for name, count in Counter(file.name for file in self._files if not file.local_path).items():
            if count > 1:
                raise Failure(f"{name} is given twice; its rows would be counted twice")

    @property
    def local_paths(self) -> tuple[list[str], list[str]]:
        """Those of the predictions, and those of the truth."""

        def paths(files: Sequence[InputFile]) -> list[str]:
            return [file.local_path for file in files if file.local_path]

        return paths(self._files), paths(self._truth_files)

    def chunks(self, counts: Counter[str], progress: Progress = lambda file, share: None) -> Iterator[Chunk]:
        """`counts` is told of whatever is passed over."""
        job, truth = self._job, self._job.truth or ONLY_COLUMN
        outputs: dict[str, Any] = dict.fromkeys(job.scores, NUMBERS) or {job.pred or ONLY_COLUMN: LABELS}
        outputs |= dict.fromkeys(job.against, NUMBERS if job.scores else LABELS)
        outputs |= {job.confidence: NUMBERS} if job.confidence else {}
        others = {
            name: form for name, form in ((job.time, TEXT), (job.weight, NUMBERS), (job.unit, TEXT)) if name
        }
        others |= dict.fromkeys(job.by, LABELS)
        if not job.truth_file:
            request = self._request({truth: LABELS} | outputs, others, counts)
            for chunk in read_files(self._files, replace(request, optional=frozenset()), progress):
                yield chunk | {TRUTH: chunk[truth]}
            return

        from streameval.cli.files.joining import IdRules, join_by_id, join_by_row

        names = [(own, other or own) for own, _, other in (text.partition("=") for text in job.on)]
        ids, true_ids = (dict.fromkeys((pair[side] for pair in names), TEXT) for side in (0, 1))
        predictions = read_files(self._files, self._request(outputs | ids, others, counts), progress)
        request = self._request({truth: LABELS} | true_ids, others, counts)
        truths = read_files(self._truth_files, request, lambda file, share: None)
        rules = IdRules(list(ids), list(true_ids), job.missing_ids, job.extra_ids, job.repeated_ids)
        for own, true in (
            join_by_id(predictions, truths, rules, counts) if names else join_by_row(predictions, truths)
        ):
            chunk = true | own | {TRUTH: true[truth]}
            for name in others.keys() - chunk.keys():
                raise Failure(f"neither the predictions nor --truth-file have a column {name!r}")
            yield chunk

    def _request(
        self, required: Mapping[str, Any], others: Mapping[str, Any], counts: Counter[str]
    ) -> Request:
        job = self._job
        # A column that also names the groups is read as text, to keep its spelling.
        wanted = {**required} | {
            name: form for name, form in others.items() if name not in required or form == LABELS
        }
        return Request(
            wanted,
            optional=frozenset(others.keys() - required.keys()),
            encoding=job.encoding,
            decimal=job.decimal,
            quotes=job.quotes,
            no_header=job.no_header,
            row_names=job.row_names,
            records=job.records,
            sheet=job.sheet,
            entities=job.entities,
            unquoted=self._unquoted,
            counts=counts,
        )
