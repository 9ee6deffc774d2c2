"""This machine's memory and load."""

import os


def free_memory_bytes() -> int:
    with open("/proc/meminfo", "rb") as facts:
        return int(facts.read().partition(b"MemAvailable:")[2].split()[0]) * 1024


def load_average() -> float:
    return round(os.getloadavg()[0], 2)
