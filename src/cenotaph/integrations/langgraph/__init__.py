"""A LangGraph checkpointer whose checkpoints go with the person they are about."""

from cenotaph.extras import extra

with extra("langgraph"):
    from cenotaph.integrations.langgraph.saver import CenotaphSaver

__all__ = ["CenotaphSaver"]
