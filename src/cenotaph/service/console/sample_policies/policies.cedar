@id("money-leaves")
@escalate("1")
@reason("Money leaves the bank only if a person agrees.")
forbid (principal, action in [Action::"refund", Action::"transfer", Action::"waive_fee"], resource);

@id("account-changes")
@escalate("1")
@reason("A change to an account needs a person.")
forbid (principal, action in Action::"tool", resource)
unless { action in [Action::"refund", Action::"transfer", Action::"waive_fee"] };
