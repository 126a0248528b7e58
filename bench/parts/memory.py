"""The master's memory with many tasks, and a trainer's with much data."""

from pathlib import Path

from data import LARGE, one_record_chunks
from processes import etcd, load, master, scratch, worker
from report import Report, rounded, table

FILES, CHUNKS = 1000, 1000
BUDGET_MIB, CHUNK_MIB = 32, 1


def master_megabytes() -> float:
    """Each task is a chunk of a file, which costs more than a range of a length."""
    with scratch() as folder, etcd() as store, master(store) as server:
        one_record_chunks(Path(folder), FILES, CHUNKS)
        load("tasks", server.addr, FILES * CHUNKS, "--files", folder, store=store)
        return server.peak_megabytes()


def trainer_mebibytes(copies: int) -> float:
    with scratch() as folder, master() as server:
        for file in LARGE.folder().iterdir():
            for copy in range(copies):
                Path(folder, f"{copy}-{file.name}").hardlink_to(file)
        count = copies * LARGE.count
        return float(worker("trainer_memory.py", server.addr, folder, count, BUDGET_MIB << 20))


def run(report: Report) -> None:
    report.at_most("Master's peak memory, 1,000,000 tasks, MB", master_megabytes(), 200)
    growth = {copies: trainer_mebibytes(copies) for copies in (1, 10, 100)}
    gigabytes = LARGE.count * LARGE.size / 1e9
    rows = [(f"{copies * gigabytes:.1f}", rounded(each)) for copies, each in growth.items()]
    table(["Data set, GB", f"Trainer's growth with a budget of {BUDGET_MIB} MiB, MiB"], rows)
    work = f"Trainer's growth with a budget of {BUDGET_MIB} MiB, MiB"
    report.at_most(work, max(growth.values()), BUDGET_MIB + CHUNK_MIB)
