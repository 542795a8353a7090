"""Hadoop's job properties: their names, and which are honoured, ignored or refused."""

import re
from collections.abc import Iterable, Iterator

from raymr.errors import UsageError

OLD_NAMES = {
    "map.input.file": "mapreduce.map.input.file",
    "map.input.start": "mapreduce.map.input.start",
    "map.input.length": "mapreduce.map.input.length",
    "mapred.job.id": "mapreduce.job.id",
    "mapred.tip.id": "mapreduce.task.id",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "job.local.dir": "mapreduce.job.local.dir",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.input.dir": "mapreduce.input.fileinputformat.inputdir",
    "mapred.output.dir": "mapreduce.output.fileoutputformat.outputdir",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.line.input.format.linespermap": "mapreduce.input.lineinputformat.linespermap",
    "key.value.separator.in.input.line": (
        "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
    ),
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.cache.files": "mapreduce.job.cache.files",
    "mapred.cache.archives": "mapreduce.job.cache.archives",
    "mapred.map.child.env": "mapreduce.map.env",
    "mapred.reduce.child.env": "mapreduce.reduce.env",
}
"""The name that each old one has today."""

_HONOURED = re.compile(
    r"stream\.(map|reduce)\.(in|out)put\.field\.separator"
    r"|stream\.num\.(map|reduce)\.output\.key\.fields"
    r"|stream\.map\.input\.ignoreKey|stream\.non\.zero\.exit\.is\.failure"
    r"|num\.key\.fields\.for\.partition|mapred\.partitioner\.class|mapred\.child\.env"
)
_TEXT = r"org\.apache\.hadoop\.io\.Text"
_ONLY = {
    r"stream\.(map|reduce)\.(in|out)put": "text",
    r"stream\.stderr\.reporter\.prefix": "reporter:",
    r"textinputformat\.record\.delimiter": "\n",
    r"fs\.defaultFS|fs\.default\.name": "local|file:/+",
    r"mapreduce\.fileoutputcommitter\.marksuccessfuljobs": "true",
    r"mapreduce\.(map|job)\.output\.(key|value)\.class": _TEXT,
    r"mapred\.(map)?output\.(key|value)\.class": _TEXT,
    r"mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\.max(records|groups))": "0",
    r"mapred\.max\.(map|reduce)\.failures\.percent|mapred\.skip\.\w+\.max\.skip\.\w+": "0",
    r"mapreduce\.input\.linerecordreader\.line\.maxlength": "2147483647",
    r"mapred\.linerecordreader\.maxlength": "2147483647",
}
"""Those that would change the result, with the values at which they do not."""
_HADOOPS = re.compile(r"(mapred|mapreduce|yarn|dfs|fs|io|ipc|hadoop|stream|tez|zlib)\..*")
_REFUSED = re.compile(
    r".*\.class|mapred\.output\.value\.groupfn\..*|mapreduce\.fieldsel\..*"
    r"|stream\.(recordreader\..*|addenvironment|\w+\.streamprocessor)"
    r"|mapreduce\.(map|reduce)\.env\..*"
    r"|fs\..*\.(endpoint|access\.key|secret\.key|session\.token|aws\w+)"
)
_SECRET = re.compile("secret|password|token|credential|access.?key|api.?key", re.IGNORECASE)


class Properties:
    """The properties of one job, by today's names. The last value given for each wins."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.values: dict[str, str] = {}
        self._spelt: dict[str, str] = {}
        for given, value in pairs:
            name = OLD_NAMES.get(given, given)
            self.values[name], self._spelt[name] = value, given

    def ignored(self) -> list[str]:
        """Those that only tune Hadoop. Refuses any that would change the result."""
        return [self._spelt[name] for name in self.values if self._only_tunes(name)]

    def listed(self) -> Iterator[str]:
        """A line for each, with secrets left out."""
        for name, value in sorted(self.values.items()):
            yield f"{name}={'...' if _SECRET.search(name) else value}"

    def spelt(self, name: str) -> str:
        """A name as the user wrote it."""
        return self._spelt.get(name, name)

    def text(self, name: str, default: str = "") -> str:
        """A value without the spaces around it."""
        return self.values.get(name, default).strip()

    def number(self, name: str, default: int, least: int = 1) -> int:
        """A whole number."""
        text = self.text(name, str(default))
        if not re.fullmatch("[0-9]{1,19}", text) or int(text) < least:
            raise UsageError(
                f"{self.spelt(name)} takes a whole number, {least} or more, not {text!r}."
            )
        return int(text)

    def switch(self, name: str, default: bool) -> bool:
        """True or false."""
        if (text := self.text(name, str(default)).lower()) not in ("true", "false"):
            raise UsageError(f"{self.spelt(name)} takes true or false, not {text!r}.")
        return text == "true"

    def separator(self, name: str, may_be_empty: bool = False) -> bytes:
        """What stands between fields: a tab by default."""
        value = self.values.get(name, "\t")
        if not (value or may_be_empty) or "\n" in value or "\r" in value:
            raise UsageError(f"{self.spelt(name)} cannot be empty or hold a line ending.")
        return value.encode("utf-8", "surrogateescape")

    def _only_tunes(self, name: str) -> bool:
        if name in OLD_NAMES.values() or _HONOURED.fullmatch(name):
            return False
        only = next((v for pattern, v in _ONLY.items() if re.fullmatch(pattern, name)), None)
        if only is not None and re.fullmatch(only, self.values[name], re.IGNORECASE):
            return False
        if only is not None or (_HADOOPS.fullmatch(name) and _REFUSED.fullmatch(name)):
            raise UsageError(
                f"The property {self.spelt(name)} would change the result, and is not supported."
            )
        return bool(_HADOOPS.fullmatch(name))
