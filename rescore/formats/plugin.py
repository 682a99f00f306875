"""Another package's format, which it reads and writes as the records of `jsonl`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.json_values import Json
from rescore.formats.lists import jsonl
from rescore.lattice.utterance import Utterance
from rescore.utils import plugins
from rescore.utils.errors import InputError
from rescore.utils.writing import write_text


class PluginFormat:
    """The functions of a `Format`, from the plugin with this name."""

    def __init__(self, name: str) -> None:
        self._name, self._module = name, plugins.load_plugin(plugins.FORMATS, name)

    def read(self, path: Path, options: ReadOptions) -> Iterator[Utterance]:
        """An utterance for each record that the plugin's `read` gives."""
        read = self._function("read")
        with plugins.reporting_plugin_faults(self._name, path):
            for place, record in enumerate(read(path)):
                yield jsonl.utterance_of(Json(record, path, None, f"records[{place}]"))

    def write(self, utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
        """Passes the utterances' records, and the open file, to the plugin's `write`."""
        write = self._function("write")
        with write_text(path) as file, plugins.reporting_plugin_faults(self._name, path):
            write(map(jsonl.record_of, utterances), file)

    def check(self, utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
        """Raises an error if the plugin cannot write."""
        self._function("write")

    def _function(self, name: str) -> Any:
        if not hasattr(self._module, name):
            raise InputError(f"the plugin {self._name} cannot {name} its format")
        return getattr(self._module, name)


def plugin_format(name: str) -> Format:
    """The installed plugin of this name, as a format that is never recognised by its content."""
    plugin = PluginFormat(name)
    return Format(Holds.LIST, plugin.read, plugin.write, lambda _: False, check=plugin.check)
