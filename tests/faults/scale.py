from tests.inputs import SOAK


def times(quick, soak):
    return soak if SOAK else quick
