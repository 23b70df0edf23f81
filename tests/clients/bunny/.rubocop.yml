AllCops:
  NewCops: disable
  SuggestExtensions: false
  TargetRubyVersion: 3.1
Metrics:
  Enabled: false
Style/Documentation:
  Enabled: false
