"""IPython's kernel, with the formats that E2B's SDKs expect of tables, charts, lists and images."""

import sys
from typing import Any

import orjson
import PIL.Image
from ipykernel.kernelapp import IPKernelApp
from IPython.core.formatters import BaseFormatter
from IPython.display import display
from traitlets.config import Config


def as_json(value: object, **options: Any) -> Any:
    """NaN becomes null, and keys become strings."""
    return orjson.loads(
        orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS, **options)
    )


def cell_of(value: Any) -> object:
    if value is sys.modules["pandas"].NA or value is sys.modules["pandas"].NaT:
        return None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def table_of(frame: Any) -> Any:
    try:
        return as_json({str(name): column.tolist() for name, column in frame.items()}, default=cell_of)
    except TypeError:
        return None


def chart_of(figure: Any) -> Any:
    """Not every figure is a chart that the library knows. Such a one is still a picture."""
    try:
        from e2b_charts import chart_figure_to_dict  # type: ignore[import-not-found]

        return as_json(chart_figure_to_dict(figure), default=str)
    except Exception:
        return None


def json_of(value: object) -> Any:
    try:
        return as_json(value)
    except TypeError:
        return None


def is_instance(value: object, module: str, name: str) -> bool:
    """Loads no library for code that does not use it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class TableFormatter(BaseFormatter):
    def __call__(self, value: object) -> Any:
        return table_of(value) if is_instance(value, "pandas", "DataFrame") else None


class ChartFormatter(BaseFormatter):
    def __call__(self, value: object) -> Any:
        return chart_of(value) if is_instance(value, "matplotlib.figure", "Figure") else None


def add_formats(shell: Any) -> None:
    formats = shell.display_formatter
    formats.formatters["e2b/data"] = TableFormatter(parent=formats)
    formats.formatters["e2b/chart"] = ChartFormatter(parent=formats)
    for container in list, dict:
        formats.formatters["application/json"].for_type(container, json_of)


def show_saved_images() -> None:
    save = PIL.Image.Image.save

    def save_and_show(image: PIL.Image.Image, fp: Any, format: str | None = None, **options: Any) -> None:
        save(image, fp, format, **options)
        if isinstance(fp, str):
            display(image)  # type: ignore[no-untyped-call]

    PIL.Image.Image.save = save_and_show  # type: ignore[method-assign, assignment]


def main() -> None:
    config = Config()
    config.InteractiveShell.colors = "nocolor"
    config.HistoryManager.enabled = False
    config.PlainTextFormatter.max_seq_length = 0
    # The kernel otherwise sleeps after each call, for clients that stop reading at its reply.
    config.Kernel._execute_sleep = 0.0
    app: Any = IPKernelApp.instance(config=config)
    app.initialize()
    # Python started without this directory on its path, and the code is to have its own there.
    sys.path.insert(0, "")
    add_formats(app.shell)
    show_saved_images()
    app.start()


main()
