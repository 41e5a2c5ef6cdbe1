"""Events, webhooks, schedules and approvals."""
