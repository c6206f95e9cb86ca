// Who may do what through the service. `principal.roles` are those of the token that was shown.

@id("role-writer")
permit (
    principal,
    action in [Action::"cenotaph.service.append", Action::"cenotaph.service.propose"],
    resource
)
when { principal.roles.contains("writer") };

@id("role-reader")
permit (principal, action == Action::"cenotaph.service.read", resource)
when { principal.roles.contains("reader") };

@id("role-officer")
permit (
    principal,
    action in [Action::"cenotaph.service.privacy", Action::"cenotaph.service.read", Action::"cenotaph.service.audit"],
    resource
)
when { principal.roles.contains("officer") };

@id("role-approver")
permit (principal, action == Action::"cenotaph.service.approve", resource)
when { principal.roles.contains("approver") };

@id("role-auditor")
permit (principal, action == Action::"cenotaph.service.audit", resource)
when { principal.roles.contains("auditor") };

@id("role-admin")
permit (
    principal,
    action in [
        Action::"cenotaph.service.administer", Action::"cenotaph.service.declare", Action::"cenotaph.service.audit"
    ],
    resource
)
when { principal.roles.contains("admin") };

@id("roles-for-people")
@reason("An agent may not approve, administer or work at the officer's desk, whatever its roles.")
forbid (
    principal,
    action in [
        Action::"cenotaph.service.approve", Action::"cenotaph.service.privacy", Action::"cenotaph.service.administer"
    ],
    resource
)
unless { principal.kind == "person" };
