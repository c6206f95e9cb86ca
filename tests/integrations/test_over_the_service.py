"""The integrations with a client in the store's place."""

import asyncio

import pytest
from click.testing import CliRunner

from cenotaph.agents import UnreadableError
from cenotaph.cli import main
from tests.client.conftest import connect, service, tenant  # noqa: F401
from tests.integrations import test_langgraph as graphs
from tests.integrations.test_mcp import propose_and_wait, record_and_explain
from tests.integrations.test_observe import follow_and_forget
from tests.integrations.test_openai_agents import Desk, approve_across_a_restart

# ruff: noqa: F811


def test_the_checkpointer_conforms_and_an_erasure_reaches_its_cache(connect, tenant):
    assert graphs.conformance(connect()) == 81

    graph = graphs.chat(graphs.saver_on(connect()))
    graphs.say(graph, "I live in Ghent")
    assert graphs.texts(graph) == ["I live in Ghent", "heard 1"]
    tenant.store.forget(graphs.ADA, reason="asked")
    with pytest.raises(UnreadableError, match="erased"):
        graphs.texts(graph)


def test_an_openai_run_is_approved_across_a_restart(connect, tenant):
    client = connect()
    approve_across_a_restart(Desk(tenant.store, lambda: client, actor="bot"))


def test_an_mcp_agent_records_and_proposes(connect, tenant):
    record_and_explain(client := connect())
    propose_and_wait(client, tenant.store.governance)


def test_observe_follows_the_service(connect, tenant):
    follow_and_forget(tenant.store, connect("reader", "approver", name="sam"))


def test_the_mcp_command_acts_under_its_tokens_name(service, tenant, monkeypatch):
    def serve(server):
        asyncio.run(server.call_tool("record", {"stream": "notes", "text": "Hi", "subjects": [graphs.ADA]}))

    monkeypatch.setattr("mcp.server.MCPServer.run", serve)
    token = tenant.token("writer", "reader", name="scribe")

    assert CliRunner().invoke(main, ["--url", service.url, "mcp"], env={"CENOTAPH_TOKEN": token}).exit_code == 0
    assert [event.actor for event in tenant.store.read("mcp/notes")] == ["scribe"]
