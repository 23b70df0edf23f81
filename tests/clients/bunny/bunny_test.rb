# frozen_string_literal: true

require 'bunny'
require 'minitest/autorun'
require 'timeout'

class BunnyTest < Minitest::Test
  # The last test kills a node.
  def self.test_order = :alpha

  def setup
    options = { hosts_shuffle_strategy: ->(hosts) { hosts }, log_level: :fatal }
    @connection = Bunny.new(hosts: %w[127.0.0.1 127.0.0.2], **options).tap(&:start)
    @channel = @connection.create_channel
    @channel.confirm_select
  end

  def teardown = @connection.close

  def test_a_headers_exchange_routes_a_message_with_its_properties
    exchange = @channel.headers('reports')
    queue = @channel.temporary_queue.bind(exchange, arguments: { 'x-match' => 'all', 'format' => 'pdf' })
    headers = { 'format' => 'pdf', 'at' => Time.at(1000), 'pages' => [1, 2.5] }
    [{ 'format' => 'csv' }, headers].each { |each| exchange.publish('report', headers: each, app_id: 'shop') }
    assert @channel.wait_for_confirms

    assert_equal 1, queue.message_count
    assert_equal [headers, 'shop'], queue.pop[1].to_hash.values_at(:headers, :app_id)
  end

  def test_a_redeclare_with_other_arguments_is_refused
    @channel.queue('stock', durable: true, arguments: { 'x-max-length' => 5 })
    assert_raises(Bunny::PreconditionFailed) { @connection.create_channel.queue('stock', durable: true) }
    refute @connection.queue_exists?('missing')
  end

  def test_a_retry_ladder_brings_a_rejected_message_back
    ladder('waiting', 'work', 'x-message-ttl' => 50)
    deliveries = subscribe(ladder('work', 'waiting').publish('job'))
    @channel.reject(take(deliveries)[0].delivery_tag, false)

    assert_equal %w[expired rejected], (take(deliveries)[1].headers['x-death'].map { |death| death['reason'] })
  end

  def test_recovery_goes_on_at_another_node
    deliveries = subscribe(@channel.queue('jobs', durable: true).publish('unfinished', persistent: true))
    take(deliveries)
    assert @channel.wait_for_confirms
    Process.kill(:KILL, Integer(ENV.fetch('NODE_PIDS').split.first))

    info, _, body = take(deliveries)
    assert_equal ['unfinished', true], [body, info.redelivered?]
  end

  private

  def ladder(name, following, arguments = {})
    death = { 'x-dead-letter-exchange' => '', 'x-dead-letter-routing-key' => following }
    @channel.queue(name, durable: true, arguments: death.merge(arguments))
  end

  def subscribe(queue)
    Queue.new.tap { |deliveries| queue.subscribe(manual_ack: true) { |*delivery| deliveries << delivery } }
  end

  def take(deliveries) = Timeout.timeout(60) { deliveries.pop }
end
