import os

SOAK = os.environ.get("CENOTAPH_SOAK") == "1"
"""Read on import, since the fixtures clear every variable of Cenotaph's."""


def times(quick, soak):
    return soak if SOAK else quick
