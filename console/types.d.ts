// What the console reads of the management API, and the few types that its modules share.

type Child = Node | string | number | false | null | undefined | Child[];
type Props = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;
type Table = Record<string, unknown>;
type Rate = { rate: number };
type MessageStats = Partial<Record<`${string}_details`, Rate>>;

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  /** The field by which the API sorts. */
  sort?: string;
  numeric?: boolean;
  /** Left out on a narrow screen. */
  minor?: boolean;
}

interface Page<Row> {
  items: Row[];
  page: number;
  page_count: number;
  total_count: number;
  filtered_count: number;
}

interface Named {
  vhost: string;
  name: string;
}

interface Backlog {
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
}

interface Overview {
  cluster_name: string;
  leveret_version: string;
  message_stats: MessageStats;
  queue_totals: Backlog;
  object_totals: Record<"connections" | "channels" | "consumers" | "queues" | "exchanges", number>;
}

interface Trouble {
  kind: string;
  node?: string;
  count?: number;
  queues?: (Named & { messages: number })[];
}

interface ClusterNode {
  name: string;
  zone: string | null;
  running: boolean;
  registered: boolean;
  draining: boolean;
  voter: boolean;
  replicas: number;
  leaders: number;
  leveret_version?: string;
  uptime?: number;
  mem_used?: number;
  mem_limit?: number;
  disk_free?: number;
  disk_free_alarm?: boolean;
  fd_used?: number;
  fd_total?: number;
  sockets_used?: number;
}

interface Shard {
  id: number;
  kind: string;
  queues: number;
  leader: string | null;
  term: number | null;
  replicas: string[];
  lag: Record<string, number | null>;
  moving: boolean;
}

interface Cluster {
  node: string;
  has_majority: boolean;
  topology_leader: string | null;
  nodes: ClusterNode[];
  shards: Shard[];
  losses: { node: string; queues: number; first: string[] }[];
}

interface Claim {
  kind: string;
  vhost: string;
  queue: string;
  node: string;
  connection: string | null;
  user: string | null;
}

interface Queue extends Named, Backlog {
  type: string;
  state: string;
  leader: string | null;
  members: string[];
  online: string[];
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  arguments: Table;
  policy: string | null;
  operator_policy: string | null;
  messages_delayed?: number;
  message_bytes_ready?: number;
  consumers?: number;
  dead_letters?: Record<"held" | "dropped" | "cyclic" | "waiting", number>;
  message_stats?: MessageStats;
  consumer_details: Consumer[];
}

interface Argument {
  name: string;
  value: unknown;
  origin: string;
  policy: string | null;
  declared: unknown;
}

interface Consumer {
  consumer_tag: string;
  queue: Named;
  activity_status: string;
  ack_required: boolean;
  exclusive: boolean;
  prefetch_count: number;
  arguments: Table;
  channel_details: { name: string; user: string };
}

interface Group {
  id: string;
  offset: number;
  lag: number;
  unacknowledged: number;
  consumers: number;
}

interface Message {
  id?: string;
  exchange: string;
  routing_key: string;
  properties: Table & { headers?: Table };
  payload: string;
  payload_encoding: string;
  payload_bytes: number;
  redelivered?: boolean;
  delivery_count?: number;
  expires_at?: number | null;
  due_at?: number | null;
  stored_at?: number;
}

interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string;
  alternate_exchange?: string;
}

interface Step {
  source: string;
  destination: string;
  destination_type: string;
  alternate?: boolean;
}

interface Binding extends Step {
  vhost: string;
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

interface Route {
  queue_count: number;
  queues: string[];
  steps: Step[];
}

interface Connection extends Named {
  node: string;
  user: string;
  protocol: string;
  state: string;
  connected_at: number;
  user_provided_name: string | null;
  auth_mechanism: string;
  timeout: number;
  channels: number;
  client_properties: Table;
  ssl_protocol: string | null;
  peer_cert_subject: string | null;
  recv_oct_details: Rate;
  send_oct_details: Rate;
  message_stats: MessageStats;
}

interface Channel extends Named {
  user: string;
  node: string;
  connection_details: { name: string };
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  consumer_details: Consumer[];
}

interface User {
  name: string;
  tags: string[];
  password_hash?: string;
  hashing_algorithm?: string;
}

interface Permission {
  user: string;
  vhost: string;
  exchange?: string;
  configure?: string;
  write: string;
  read: string;
}

interface Vhost extends Backlog {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  protected_from_deletion: boolean;
  message_stats?: MessageStats;
}

interface Policy extends Named {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}

interface Shovel extends Named {
  state: string;
  reason?: string;
  node: string | null;
  src_uri?: string;
  src_queue?: string;
  src_exchange?: string;
  dest_uri?: string;
  dest_queue?: string;
  dest_exchange?: string;
  forwarded?: number;
  pending?: number;
}
