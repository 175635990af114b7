import torch

from benchmarks.counters import Counter, Counts, count


def test_counts_by_hand():
    values = torch.arange(100.0)
    with Counter() as counter:
        doubled = values * 2  # 400 bytes
        doubled[doubled > 197].tolist()  # a mask of 100 bytes, one value of 4, and two waits
        del doubled
        values.view(10, 10).sum().item()
    moved = (400 + 400) + (400 + 100) + (4 + 100 + 4) + (400 + 4) + 4
    assert counter.counts == Counts(operations=6, launches=5, waits=3, peak_bytes=504, moved_bytes=moved)


def test_bytes_moved():
    table, index = torch.zeros(1000), torch.arange(10)

    def moved(function):
        return count(function, torch.device("cpu")).moved_bytes

    assert moved(lambda: table + table[:1].expand(1000)) == 4000 + 4 + 4000
    assert moved(lambda: table.view(10, 100)) == 0
    assert moved(lambda: table.index_select(0, index)) == 40 + 80 + 40
