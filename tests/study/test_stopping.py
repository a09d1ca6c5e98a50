import signal

import pytest

from gpuens.study.stopping import stoppable


def test_sigterm_unwinds_with_143_and_the_handler_is_restored():
    with pytest.raises(SystemExit, match="143"), stoppable():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.filterwarnings("error")
def test_a_signal_in_a_finaliser_is_neither_lost_nor_printed():
    class Signals:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with stoppable() as check:
        Signals()
        with pytest.raises(SystemExit):
            check()


def test_a_handler_of_the_program_is_left_alone():
    seen = []
    signal.signal(signal.SIGTERM, lambda *details: seen.append(True))
    try:
        with stoppable():
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert seen
