"""One trial against running services, counted by the victim.

Usage: SPOOFCELL_OPERATOR_TOKEN=... python scripted_campaign.py [OPERATOR_URL ATTACKER_URL]
"""

import os
import sys

from spoofcell import AttackerClient, CampaignRequest, DeploymentSpec, OperatorClient

operator_url, attacker_url = sys.argv[1:] or ("http://127.0.0.1:8001", "http://127.0.0.1:8002")
token = os.environ["SPOOFCELL_OPERATOR_TOKEN"]

with OperatorClient(operator_url, token) as operator, AttackerClient(attacker_url) as attacker:
    trial = operator.open_trial(DeploymentSpec(exposure="decision"), seed=1)
    attacker.run(
        CampaignRequest(
            attack="uap-decision",
            epsilon_m=145,
            probe_ticket=trial.probe_ticket,
            scored_ticket=trial.scored_ticket,
        )
    )
    counts = operator.trial(trial.id)
    print(f"after {counts.queries} queries: {counts.infeasible[0] / counts.reports:.1%} infeasible")
