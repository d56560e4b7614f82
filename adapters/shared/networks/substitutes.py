"""A published image classifier as ABNN's substitute."""

from typing import Any

from toughen.core import Batch, ToughenError

from .published import Published


class PublishedSource:
    def file(self, name: str) -> None:
        return None

    def describe(self, name: str, batch: Batch, size: int | None, trust: bool) -> dict[str, Any]:
        if batch.axes not in ("CHW", "CTHW") or batch.x.shape[1] != 3:
            raise ToughenError(
                f"{name} isn't a run folder, and a published substitute takes colour images or "
                "video, which this data isn't. Set method.substitute to a finished run on data "
                "of this kind."
            )
        return {"network": Published.describe(name), "size": size, "axes": Published.axes}

    def build(self, name: str, design: dict[str, Any], fetch: bool, trust: bool) -> Published:
        network = Published(design["network"], size=design["size"], resize=bool(design["size"]))
        if fetch:
            network.initialise()
        return network
