@id("operator")
@reason("The operator may run Cenotaph's own operations.")
permit (principal, action in Action::"cenotaph", resource);

@id("agents-do-not-govern")
@reason("An agent may not approve intents or run Cenotaph's own operations.")
forbid (principal, action in Action::"cenotaph", resource)
when { principal.kind == "agent" };

@id("declarations")
@reason("No rule stands against it.")
permit (principal, action == Action::"cenotaph.declare", resource);

@id("agents-do-not-declare")
@reason("An agent may not change the facts that its own intents are judged on.")
forbid (principal, action == Action::"cenotaph.declare", resource)
when { principal.kind == "agent" }
unless { principal.roles.contains("admin") };

@id("tools")
@reason("No rule stands against it.")
permit (principal, action in Action::"tool", resource);

@id("undeclared-action")
@escalate("1")
@reason("The policy set does not declare this action, so a person decides.")
forbid (principal, action == Action::"undeclared", resource);

@id("hold")
@reason("The subject or the resource is under a hold.")
forbid (principal, action in Action::"tool", resource)
when { context.now.held || resource.held }
unless { action in Action::"read" };

@id("live-dependants")
@reason("Other resources still depend on this one.")
forbid (principal, action in Action::"destructive", resource)
when { resource.dependants > 0 };

@id("blast-radius")
@reason("This would destroy more than five resources within minutes.")
forbid (principal, action in Action::"destructive", resource)
when { context.now.blast_radius + context.now.recent > 5 };

@id("peak-load")
@reason("Capacity may be cut only while the load is known to be below 80 per cent.")
forbid (principal, action == Action::"scale", resource)
unless
{
    (resource.facts has load && resource.facts.load < 80) ||
    (resource.facts has capacity && context.args.capacity >= resource.facts.capacity)
};

@id("owners-change")
@reason("The owner changed this resource within the last hour, and only a person may override that.")
forbid (principal, action in Action::"tool", resource)
when { resource has owner_changed_ago && resource.owner_changed_ago < 3600 }
unless { principal.kind == "person" || resource.own || action in Action::"read" };
