"""The lines that follow the tables of the status."""

from monitor.cli.status_tables import print_incidents


def incident(region):
    unknown = dict.fromkeys(("opened_step", "closed_at", "closed_why", "proof"))
    return unknown | {
        "key": region,
        "name": "harm",
        "slice": {"region": region},
        "opened_at": "2026-01-02T03:00:00Z",
        "estimate": 0.2,
        "percent": True,
        "actions": [],
        "causes": [{"summary": "topic=law"}],
        "doubts": [{"message": "some labels are late"}],
    }


def test_each_incident_has_its_cause_and_a_shared_doubt_is_said_once(capsys):
    print_incidents([incident("eu"), incident("us")])
    assert capsys.readouterr().out.splitlines()[3:] == [
        "Cause of harm [region=eu], opened 2026-01-02T03:00:00Z: topic=law.",
        "Cause of harm [region=us], opened 2026-01-02T03:00:00Z: topic=law.",
        "Caution, for harm [region=eu] and 1 more: some labels are late.",
    ]
