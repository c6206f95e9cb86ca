from cenotaph import Intent

MAIL = {"to": "marta@example.org", "body": "Your refund of 40 € is on its way"}


def intent(action, *resources, actor="bot", subject=None, seen=None, **arguments):
    return Intent(action, actor=actor, subject=subject, resources=resources, arguments=arguments, seen=seen)


def ask(governance, *arguments, **options):
    return governance.propose(intent(*arguments, **options))


def redeem(governance, proposal, **options):
    token = governance.contract(proposal.id)
    return governance.redeem(
        token, proposal.action, resources=proposal.resources, arguments=proposal.arguments, **options
    )


def do(governance, *arguments, **options):
    with redeem(governance, ask(governance, *arguments, **options)):
        pass


def mail(governance, **options):
    """The default set does not declare this action, so it escalates."""
    return ask(governance, "send_email", subject="marta@example.org", **MAIL | options)


def verdict(proposal):
    return proposal.status, *proposal.policies
