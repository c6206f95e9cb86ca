"""The OpenAI Agents SDK on the log: a session, and tool approvals that governance decides."""

from cenotaph.extras import extra

with extra("openai-agents"):
    from cenotaph.integrations.openai_agents.approvals import GovernedRunner
    from cenotaph.integrations.openai_agents.session import CenotaphSession

__all__ = ["CenotaphSession", "GovernedRunner"]
