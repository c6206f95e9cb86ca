import pytest


@pytest.fixture(scope="package", autouse=True)
def _no_trace_export():
    """Neither framework may send a trace anywhere, whatever the environment says."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"):
            patch.setenv(name, "false")
        yield
