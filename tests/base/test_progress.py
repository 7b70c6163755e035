from reconmil_core.base import progress
from reconmil_core.base.progress import Progress, TimeLeft


def test_time_left_follows_the_rate_since_the_stage_began_to_move(monkeypatch):
    clock = iter([0, 100, 110, 111])
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    time_left = TimeLeft()
    reports = [
        Progress("a", 0, 50),
        Progress("a", 0, 50),
        Progress("a", 10, 50),
        Progress("b", 1, 9),
    ]
    assert [time_left.seconds(report) for report in reports] == [None, None, 40, None]
