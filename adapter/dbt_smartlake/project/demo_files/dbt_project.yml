name: smartlake_demo
profile: smartlake_demo

flags:
  send_anonymous_usage_stats: false
