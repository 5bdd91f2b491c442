# Keep this line: the unit lets guardband keep its store nowhere else.
store: sqlite:////var/lib/guardband/guardband.db
# With no `tokens`, acts need the token that is generated beside it, so run them as root.

# From here on, the rules are an example.
sources:
  chat:
    type: http
    version: model
    fields: {model: text, harmful: bool}

constraints:
  - name: harm-cap
    source: chat
    mean: harmful
    at_most: 2%
    notify: [team]

receivers:
  team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
