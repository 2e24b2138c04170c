"""Named links to start from. Each delay is half of its source's round-trip time.

The sources give no loss, so no profile has any. docs/reference/links.md has their addresses.
"""

from typing import Any


def _profile(down: str, up: str, delay: str) -> dict[str, Any]:
    return {"delay": delay, "downlink": {"rate": down}, "uplink": {"rate": up}}


PROFILES = {
    # WebPageTest's connectivity profiles Edge, 3G and LTE.
    "edge": _profile("240kbit", "200kbit", "420ms"),
    "3g": _profile("1.6Mbit", "768kbit", "150ms"),
    "lte": _profile("12Mbit", "12Mbit", "35ms"),
    # Ookla: the medians of O2's 5G network in Czechia, second quarter of 2024.
    "5g": _profile("92.78Mbit", "23.85Mbit", "16.67ms"),
    # Firefox's throttling profile Wi-Fi.
    "wifi": _profile("30Mbit", "15Mbit", "1ms"),
    # mbedded.ninja: peak rates and the lowest latency of LTE Cat M1 and Cat NB1.
    "lte-m": _profile("1Mbit", "1Mbit", "5ms"),
    "nb-iot": _profile("26kbit", "62kbit", "800ms"),
    # Ookla: the medians of Starlink and Viasat in the United States, second quarter of 2021.
    "starlink": _profile("97.23Mbit", "13.89Mbit", "22.5ms"),
    "geo": _profile("18.13Mbit", "3.38Mbit", "315ms"),
}
