"""`markeras listen`."""

import logging
import re
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from markeras.cli.reduce import correction_options, ignore_header_faults, printable

_TITLE = r"[ -?A-\[\]-~]{0,15}[!-?A-\[\]-~]"  # up to 16 printable characters, without @ or a backslash


def _matching(pattern: str, form: str) -> Any:
    def check(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        for one in value if isinstance(value, tuple) else [value]:
            if one is not None and not re.fullmatch(pattern, one):
                raise click.BadParameter(f"expected {form}, got {one!r}")
        return value

    return check


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


@click.command()
@click.argument("spool", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--caller",
    "callers",
    metavar="TITLE[@ADDRESS]",
    multiple=True,
    required=True,
    callback=_matching(_TITLE + r"(@[0-9a-f.:]+)?", "an AE title, or TITLE@IP-ADDRESS"),
    help="Who may send. Repeat for each scanner.",
)
@click.option(
    "--forward",
    metavar="TITLE@HOST:PORT",
    required=True,
    callback=_matching(_TITLE + r"@\S+:\d{1,5}", "TITLE@HOST:PORT"),
    help="Where corrected series go.",
)
@click.option(
    "--ae-title", default="MARKERAS", callback=_matching(_TITLE, "1 to 16 ASCII characters"), help="This node's name."
)
@click.option("--bind", "address", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=11112, help="The port to listen on.")
@click.option("--quiet-seconds", type=click.FloatRange(0), default=30.0, help="Silence after which a series is whole.")
@click.option("--retry-seconds", type=click.FloatRange(0.1), default=30.0, help="Wait after a failure to forward.")
@click.option(
    "--pin-weights",
    "pinned_sha256",
    metavar="SHA256",
    callback=_matching(r"[0-9a-fA-F]{64}", "64 hexadecimal digits"),
    help="Refuse to start with any other weights.",
)
@correction_options
def listen(spool: Path, forward: str, method: str, model: Path | None, **settings: Any) -> None:
    """Be a DICOM node: receive CT series, correct them and forward them.

    SPOOL keeps each series, its report and its state, so that a restart carries on.
    """
    title, _, place = forward.partition("@")
    host, _, port = place.rpartition(":")
    if not 0 < int(port) < 65536:
        raise click.BadParameter(f"{port} is not a port", param_hint="--forward")

    from markeras.ct.correction.corrector import Corrector
    from markeras.node.forwarding import Destination
    from markeras.node.job import log
    from markeras.node.listener import Node, Settings

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    ignore_header_faults()
    destination = Destination(title, host.strip("[]"), int(port))
    node = Node(spool, Corrector(method, model), Settings(destination=destination, **settings))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), node.listening():
        node.warm_up()
        node.work(threading.Event())
    log.info("stopped")
