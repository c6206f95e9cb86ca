@id("four-eyes")
@escalate("1")
@reason("A second person has to agree.")
forbid (principal, action in Action::"cenotaph", resource)
unless
{
    action in [
        Action::"cenotaph.approve", Action::"cenotaph.hold", Action::"cenotaph.restrict",
        Action::"cenotaph.export", Action::"cenotaph.find", Action::"cenotaph.show",
        Action::"cenotaph.request", Action::"cenotaph.answer", Action::"cenotaph.acknowledge",
        Action::"cenotaph.expire", Action::"cenotaph.rotate",
        Action::"cenotaph.issue", Action::"cenotaph.withdraw"
    ]
};
