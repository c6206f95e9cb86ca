@id("four-eyes")
@escalate("1")
@reason("A second person has to agree.")
forbid (principal, action in Action::"cenotaph", resource)
unless { action in [Action::"cenotaph.approve", Action::"cenotaph.hold", Action::"cenotaph.export"] };
